//! The choice of a target for each request.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::*;
use crate::support::identity;

fn counting(answers: bool) -> (Backend, Arc<AtomicUsize>) {
    let requests = Arc::new(AtomicUsize::new(0));
    let count = requests.clone();
    let backend = Backend::new(move |stream| {
        let mut wire = Wire::new(stream);
        loop {
            wire.message()?;
            count.fetch_add(1, SeqCst);
            match answers {
                true => wire.0.get_mut().write_all(OK.as_bytes())?,
                false => return Ok(()),
            }
        }
    });
    (backend, requests)
}

#[test]
fn the_requests_of_one_connection_are_spread() {
    let (site, backends) = (Site::new(), [counting(true), counting(true)]);
    let flags = format!("--allow-all {HTTP}");
    let servers = backends
        .each_ref()
        .map(|(backend, _)| site.server(backend, &flags));
    let second = format!("--target {} {HTTP}", servers[1].address);
    let client = site.client(&servers[0].address, &second);
    let mut caller = Wire::to(&client);
    eventually("each has had ten", || {
        assert_status(&caller.ask(GET), 200);
        backends.iter().all(|(_, count)| count.load(SeqCst) >= 10)
    });
}

#[test]
fn a_request_that_may_have_been_acted_on_is_never_sent_again() {
    let (site, backends) = (Site::new(), [counting(false), counting(false)]);
    let flags = format!("--allow-all {HTTP} --target {}", backends[1].0.address());
    let servers = [(); 2].map(|()| site.server(&backends[0].0, &flags));
    let second = format!("--target {} {HTTP}", servers[1].address);
    let client = site.client(&servers[0].address, &second);
    for (request, sent) in [GET.into(), post("pay")].iter().cycle().zip(1..=6) {
        assert_status(&Wire::to(&client).ask(request), 502);
        assert_eq!(
            backends[0].1.load(SeqCst) + backends[1].1.load(SeqCst),
            sent
        );
    }
}

#[test]
fn a_replica_with_no_backend_hands_its_requests_to_another() {
    let (site, backend) = (Site::new(), mirror());
    let flags = format!("--allow-all {HTTP}");
    let working = site.server(&backend, &flags);
    let idle = site.start(&format!(
        "server --target 127.0.0.1:1 {} {flags}",
        identity("server")
    ));
    let targets = format!("--target 127.0.0.1:1 --target {} {HTTP}", working.address);
    let client = site.client(&idle.address, &targets);
    let (mut caller, text) = (Wire::to(&client), "0123456789".repeat(5000));
    eventually("the idle one has been tried", || {
        assert!(body(body(&caller.ask(&post(&text)))) == text);
        idle.metric("http_requests_total{status=\"5xx\"}") > 0.0
    });
    client.log("target set aside", "its backend is down");
}

#[test]
fn a_backend_cannot_make_a_client_repeat_a_request() {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    let servers = [(); 2].map(|()| site.server(&backend, &format!("--allow-all {HTTP}")));
    let second = format!("--target {} {HTTP}", servers[1].address);
    let client = site.client(&servers[0].address, &second);
    let mut caller = Wire::to(&client);
    caller.send(GET);
    let mut service = Wire::new(accept());
    service.head();
    service.send(
        "HTTP/1.1 502 Relayed\r\nProxy-Status: weftls; error=destination_unavailable\r\n\
         Content-Length: 0\r\n\r\n",
    );
    assert_contains(&caller.head(), &["502 Relayed"]);
    assert_eq!(backend.connections(), 1);
}
