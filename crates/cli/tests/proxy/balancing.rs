//! Several targets: spreading connections, and getting round those that fail.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixListener;
use std::thread;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn connections_are_spread_and_none_fails_while_replicas_hang_die_and_return() {
    for flags in ["", "--quic"] {
        let (site, backends) = (Site::new(), [(); 2].map(|()| Backend::echo()));
        let rule = format!("--allow-all {flags}");
        let [first, second] = backends
            .each_ref()
            .map(|backend| site.server(backend, &rule));
        let client = site.client(&targets([&first, &second]), flags);
        let address = first.address.clone();
        let both_are_used = || {
            await_up(&client, &address, true);
            let before = backends.each_ref().map(Backend::connections);
            eventually("both are used", || {
                calls(&client, 1);
                (0..2).all(|n| backends[n].connections() >= before[n] + 2)
            });
        };
        both_are_used();

        first.process.signal(Signal::STOP);
        calls(&client, 6);
        await_up(&client, &address, false);
        assert_eq!(client.status().0, 200);
        first.process.signal(Signal::CONT);
        both_are_used();

        drop(first);
        calls(&client, 6);
        await_up(&client, &address, false);
        let (target, identity) = (backends[0].address(), identity("server"));
        let line = format!("server --listen {address} --target {target} {identity} {rule}");
        let _again = Process::spawn(site.weftls(&line));
        both_are_used();
    }
}

#[test]
fn a_replica_whose_backend_is_down_is_set_aside_until_that_is_back() {
    for flags in ["--resumption", "--quic"] {
        let (site, backend) = (Site::new(), Backend::echo());
        let rule = format!("--allow-all {flags}");
        let healthy = site.server(&backend, &rule);
        let identity = identity("server");
        let ailing = site.start(&format!("server --target unix:app.sock {identity} {rule}"));
        serve_echo(&site, "app.sock");
        let client = site.client(&targets([&ailing, &healthy]), flags);
        calls(&client, 4);

        std::fs::remove_file(site.path("app.sock")).unwrap();
        let mut lost = 0;
        eventually("it is set aside", || {
            lost += usize::from(echo(&client.address, b"hi").is_err());
            !client.logs("target set aside").is_empty()
        });
        assert!(lost == 0 || flags != "--quic", "a tunnel says so in time");
        calls(&client, 10);

        serve_echo(&site, "app.sock");
        client.log("target is back", &ailing.address);
    }
}

#[test]
fn a_server_spreads_over_its_backends_and_each_gets_only_its_own_bytes() {
    let (site, (first, accept)) = (Site::new(), Backend::manual());
    let second = Backend::echo();
    let flags = format!(
        "--allow-all --target unix:absent.sock --target {}",
        second.address()
    );
    let server = site.server(&first, &flags);
    let client = site.client(&server.address, "");

    // The first backend holds one connection, so it is the more loaded from then on.
    let held = connect(&client.address);
    let backend_end = accept();
    for _ in 0..4 {
        calls(&client, 1);
        server.await_metric("target_connections_open", 1.0);
    }
    assert_eq!((first.connections(), second.connections()), (1, 4));
    server.log("target set aside", "absent.sock");
    drop(held);
    assert_eq!(io::read_to_string(backend_end).unwrap(), "");
}

#[test]
fn a_backend_that_hangs_up_gets_no_more_than_its_turn() {
    type Fault = fn(TcpStream) -> io::Result<()>;
    let closes: Fault = |_| Ok(());
    let resets: Fault = |stream| {
        reset(stream);
        Ok(())
    };
    let reads_first: Fault = |mut stream| stream.read_exact(&mut [0]);
    let site = Site::new();
    // Behind two replicas it is the client that chooses, and else the server.
    for (fault, is_set_aside, replicas, flags) in [
        (closes, true, false, ""),
        (resets, true, false, "--quic"),
        (reads_first, false, false, ""),
        (closes, true, true, ""),
        (closes, true, true, "--quic"),
        (reads_first, false, true, ""),
    ] {
        let (sick, healthy) = (Backend::new(fault), Backend::echo());
        let rule = format!("--allow-all {flags}");
        let servers = match replicas {
            true => vec![site.server(&sick, &rule), site.server(&healthy, &rule)],
            false => vec![site.server(&sick, &format!("{rule} --target {}", healthy.address()))],
        };
        let addresses: Vec<_> = servers.iter().map(|server| &*server.address).collect();
        let client = site.client(&addresses.join(" --target "), flags);
        let call = |_| {
            let mut stream = connect(&client.address);
            stream.write_all(b"x").ok()?;
            stream.read_exact(&mut [0]).ok().map(|()| stream)
        };
        let held: Vec<_> = (0..12).filter_map(call).collect();
        assert!(held.len() >= 6, "{} served", held.len());
        if is_set_aside {
            let chooser = if replicas { &client } else { &servers[0] };
            chooser.log("target set aside", "closes them at once");
            calls(&client, 4);
        }
    }
}

#[test]
fn with_every_target_down_each_cause_is_named() {
    let (site, plain) = (
        Site::new(),
        Backend::new(|mut stream| stream.write_all(b"220 hello\r\n")),
    );
    let flags = format!("--target {} --override-server-name server", plain.address());
    let client = site.client("unix:absent.sock", &flags);
    assert_reset(&connect(&client.address));
    let causes = [
        "unix:absent.sock: cannot connect",
        &format!("{}: ", plain.address()),
    ];
    assert_contains(
        &client.log("no target is reachable", "").to_string(),
        &causes,
    );

    let (code, status) = client.status();
    assert_eq!((code, &status["targets"][1]["ok"]), (503, &false.into()));
    assert_contains(status["backend_error"].as_str().unwrap(), &causes);
}

#[test]
fn closed_udp_ports_are_refusals_too() {
    let (site, backend) = (Site::new(), Backend::echo());
    let servers = [(); 2].map(|()| site.server(&backend, "--allow-all --quic"));
    let client = site.client(&targets(servers.each_ref()), "--quic --connect-timeout 1h");
    calls(&client, 2);
    drop(servers);
    assert_reset(&connect(&client.address));
    let line = client.log("no target is reachable", "").to_string();
    assert_eq!(line.matches("refused").count(), 2, "{line}");
    // A server that returns knows nothing of its old tunnel.
    client.log("tunnel retired", "refused");
}

#[test]
fn a_replica_that_refuses_our_certificate_is_passed_over() {
    let (site, backend) = (Site::new(), Backend::echo());
    let servers = ["--allow-cn other", "--allow-all"].map(|rule| site.server(&backend, rule));
    let client = site.client(&targets(servers.each_ref()), "");
    // On a busy machine the refusal can come too late for the first caller.
    let _ = echo(&client.address, b"hi");
    client.log("target set aside", "access rules");
    calls(&client, 4);
}

#[test]
fn a_name_stands_for_its_addresses() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--allow-all");
    let name = server.address.replace("127.0.0.1", "localhost");
    let client = site.client(&name, "--override-server-name server");
    let address = &server.address;
    let taken = format!(r#"target_connections_total{{target="{name}",address="{address}"}}"#);
    eventually("the address is used", || {
        calls(&client, 1);
        client.metric(&taken) > 0.0
    });
}

fn targets([first, second]: [&Proxy; 2]) -> String {
    format!("{} --target {}", first.address, second.address)
}

#[track_caller]
fn calls(client: &Proxy, count: usize) {
    for _ in 0..count {
        assert_eq!(echo(&client.address, b"hi").unwrap(), b"hi");
    }
}

#[track_caller]
fn await_up(client: &Proxy, target: &str, up: bool) {
    client.await_metric(
        &format!(r#"target_up{{target="{target}""#),
        u8::from(up).into(),
    );
}

fn serve_echo(site: &Site, path: &str) {
    let listener = UnixListener::bind(site.path(path)).unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || io::copy(&mut &stream, &mut &stream));
        }
    });
}
