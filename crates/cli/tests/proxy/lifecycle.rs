//! Signals and systemd.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;

use rustix::process::Signal;

use crate::support::*;

mod restart;

#[test]
fn sigterm_stops_listening_and_drains() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (server, client) = site.pair(&backend, "");
    let mut caller = connect(&client.address);
    server.log("connection", "");

    for proxy in [&server, &client] {
        proxy.process.signal(Signal::TERM);
        assert_eq!(proxy.log("draining", "")["open"], 1);
    }
    let (code, status) = server.status();
    assert_eq!((code, &status["draining"]), (503, &true.into()));
    assert!(echo(&client.address, b"late").is_err());

    caller.write_all(b"in flight").unwrap();
    caller.shutdown(Shutdown::Write).unwrap();
    assert_eq!(io::read_to_string(caller).unwrap(), "in flight");
    for proxy in [server, client] {
        assert_eq!(proxy.process.finish().code, Some(0));
    }
}

#[test]
fn a_drain_that_times_out_resets_connections_and_exits_with_1() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (server, client) = site.pair(&backend, "--shutdown-timeout 100ms");
    let mut caller = connect(&client.address);
    caller.write_all(b"x").unwrap();
    caller.read_exact(&mut [0]).unwrap();

    server.process.signal(Signal::TERM);
    let outcome = server.process.finish();
    assert_eq!(outcome.code, Some(1));
    assert_contains(&outcome.stderr, &["--shutdown-timeout"]);
    assert_reset(&caller);
}

#[test]
fn sigusr2_makes_the_server_sign_from_a_new_batch() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (server, client) = site.pair(&backend, "");
    let batches_met = || {
        echo(&client.address, b"hi").unwrap();
        client.metric(r#"looma_verifications_total{batch="endorsed"}"#)
    };
    assert_eq!([batches_met(), batches_met()], [1.0, 1.0]);

    let made = server.metric("looma_batches_total");
    server.process.signal(Signal::USR2);
    server.log("one-time keys discarded", "");
    eventually("a new batch", || {
        batches_met() == 2.0 && server.metric("looma_batches_total") > made
    });
    assert!(
        server.metric("looma_signatures_total") < 1000.0,
        "not by running out"
    );
}

#[test]
fn systemd_passes_the_socket_and_hears_of_each_state() {
    let (site, backend) = (Site::new(), Backend::echo());
    let manager = UnixDatagram::bind(site.path("notify.sock")).unwrap();
    manager.set_read_timeout(Some(DEADLINE)).unwrap();
    let hear = || {
        let mut message = [0; 100];
        let length = manager.recv(&mut message).unwrap();
        String::from_utf8(message[..length].to_vec()).unwrap()
    };

    // The shell moves the socket from standard input to descriptor 3, where systemd puts it.
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let (target, identity) = (backend.address(), identity("server"));
    let script = format!(
        "LISTEN_PID=$$ LISTEN_FDS=1 LISTEN_FDNAMES=tls NOTIFY_SOCKET=notify.sock exec \"$0\" \
         server --listen systemd:tls --target {target} {identity} --allow-all 3<&0 </dev/null"
    );
    let server = Process::spawn_with_input(site.shell(&script), OwnedFd::from(socket).into());

    assert_eq!(hear(), "READY=1");
    site.probe(&address, "client", "").unwrap();
    server.signal(Signal::HUP);
    assert_contains(&hear(), &["RELOADING=1\nMONOTONIC_USEC="]);
    assert_eq!(hear(), "READY=1");
    server.signal(Signal::INT);
    assert_eq!(hear(), "STOPPING=1");
    server.finish().success();
}
