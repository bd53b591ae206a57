//! Bodies, trailers, interim responses and upgrades in HTTP/1.1.

use std::io::ErrorKind::ConnectionReset;
use std::net::Shutdown;
use std::thread;

use super::*;
use crate::support::reset;

/// A pair, with one request's head sent to it and received from it.
struct Call {
    caller: Wire,
    service: Wire,
    head: String,
    _proxies: (Proxy, Proxy, Site),
}

fn call(request: &str) -> Call {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    let (server, client) = site.pair(&backend, HTTP);
    let mut caller = Wire::to(&client);
    caller.send(request);
    let mut service = Wire::new(accept());
    Call {
        head: service.head(),
        caller,
        service,
        _proxies: (server, client, site),
    }
}

const CHUNKED_POST: &str =
    "POST / HTTP/1.1\r\nHost: a\r\nTE: trailers\r\nTransfer-Encoding: chunked\r\n\r\n";
const CHUNKED_OK: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: sum\r\n\r\n";

#[test]
fn both_directions_stream_at_once_and_keep_their_trailers() {
    let mut call = call(CHUNKED_POST);
    call.service.send(CHUNKED_OK);
    assert_status(&call.caller.head(), 200);
    for _ in 0..3 {
        call.caller.send("4\r\nping\r\n");
        call.service.until("ping\r\n").unwrap();
        call.service.send("4\r\npong\r\n");
        call.caller.until("pong\r\n").unwrap();
    }
    call.caller.send("0\r\n\r\n");
    assert_eq!(call.service.head(), "0\r\n\r\n");
    call.service.send("0\r\nsum: 3\r\n\r\n");
    assert_eq!(call.caller.head(), "0\r\nsum: 3\r\n\r\n");
}

#[test]
fn a_large_body_arrives_whole_in_both_directions() {
    let (site, backend) = (Site::new(), mirror());
    let (_server, client) = site.pair(&backend, HTTP);
    let text: String = (0..1_000_000).map(|count| format!("{count},")).collect();
    assert!(body(body(&Wire::to(&client).ask(&post(&text)))) == text);
}

#[test]
fn a_response_that_is_cut_never_looks_whole() {
    for (request, response) in [
        (GET, format!("{CHUNKED_OK}4\r\nhalf\r\n")),
        (GET, "HTTP/1.1 200 OK\r\n\r\nhalf\r\n".into()),
        // Only the way in which the connection ends can tell this caller.
        (
            "GET / HTTP/1.0\r\n\r\n",
            format!("{CHUNKED_OK}6\r\nhalf\r\n\r\n"),
        ),
    ] {
        let mut call = call(request);
        call.service.send(response);
        call.caller.until("half\r\n").unwrap();
        reset(call.service.0.into_inner());
        let (rest, end) = call.caller.rest();
        assert_eq!((rest.trim(), end), ("", Err(ConnectionReset)));
    }
}

#[test]
fn a_request_that_is_cut_never_looks_whole() {
    let mut call = call(&format!("{CHUNKED_POST}4\r\nhalf\r\n"));
    call.service.until("half\r\n").unwrap();
    drop(call.caller);
    assert_eq!(call.service.rest(), (String::new(), Err(ConnectionReset)));
}

#[test]
fn a_caller_that_leaves_cancels_its_request() {
    let mut waiting = call(GET);
    drop(waiting.caller);
    assert_eq!(waiting.service.rest().0, "");

    let mut streaming = call(GET);
    streaming.service.send(CHUNKED_OK);
    streaming.caller.head();
    drop(streaming.caller);
    let (rest, end) = streaming.service.rest();
    assert!(rest.is_empty() && end != Err(io::ErrorKind::WouldBlock));
}

#[test]
fn the_backend_says_whether_to_continue() {
    let request = "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
    let mut call = self::call(request);
    assert_eq!(field(&call.head, "expect"), Some("100-continue"));
    call.service.send("HTTP/1.1 100 Continue\r\n\r\n");
    assert_status(&call.caller.head(), 100);
    call.caller.send("hi\r\n");
    assert_eq!(call.service.until("\n").unwrap(), "hi\r\n");
    call.service.send(OK);
    assert_status(&call.caller.message().unwrap(), 200);

    let mut call = self::call(request);
    call.service
        .send("HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n");
    let mut response = call.caller.head();
    // On a slow machine, the proxy may have stopped waiting for the backend's word.
    if response.contains(" 100 ") {
        response = call.caller.head();
    }
    assert_status(&response, 403);
    assert_eq!(field(&response, "connection"), Some("close"));
}

#[test]
fn an_early_answer_reaches_a_caller_that_is_still_sending() {
    let mut call = call("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 30000000\r\n\r\n");
    let mut writer = call.caller.0.get_ref().try_clone().unwrap();
    let writing = thread::spawn(move || writer.write_all(&vec![b'x'; 30_000_000]));
    call.service.0.fill_buf().unwrap();
    call.service
        .send("HTTP/1.1 413 Too large\r\nContent-Length: 2\r\n\r\nno");
    drop(call.service);
    let _ = writing.join().unwrap();
    assert_status(&call.caller.message().unwrap(), 413);
}

#[test]
fn a_websocket_keeps_its_early_bytes_and_its_half_close() {
    let upgrade = "Connection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n\r\n";
    let mut call = call(&format!("GET / HTTP/1.1\r\nHost: a\r\n{upgrade}first\n"));
    assert_eq!(field(&call.head, "upgrade"), Some("websocket"));
    assert_contains(&call.head, &["CN=client"]);
    call.service
        .send(format!("HTTP/1.1 101 OK\r\n{upgrade}hello\n"));
    assert_status(&call.caller.head(), 101);
    assert_eq!(call.caller.until("\n").unwrap(), "hello\n");
    call.caller.send("last");
    call.caller.0.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(call.service.rest(), ("first\nlast".into(), Ok(())));
    call.service.send("bye");
    drop(call.service);
    assert_eq!(call.caller.rest(), ("bye".into(), Ok(())));
}
