//! No request fails while the proxies change under it.

use bytes::Bytes;
use h2::client::SendRequest;
use hyper::Request;
use rustix::process::Signal;

use super::*;
use crate::support::{Load, named};

#[test]
fn no_request_fails_across_reloads_renewals_shutdowns_and_restarts() {
    let (site, backends) = (Site::new(), [mirror(), mirror()]);
    let write = |role: &str, listen: &str, target: &str| {
        let rule = if role == "server" { "allow" } else { "verify" };
        let peer = if role == "server" { "client" } else { "server" };
        let text = format!(
            "cert = '{role}/tls.crt'\nkey = '{role}/tls.key'\ncacert = '{role}/ca.crt'\n\
             status = 'http://127.0.0.1:0'\nlog-format = 'json'\nprotocol = 'http'\n\
             [{role}.web]\nlisten = '{listen}'\ntarget = '{target}'\n{rule}-cn = '{peer}'\n"
        );
        site.write(&format!("{role}.toml"), text);
    };
    let run = |role: &str| Proxy::start(site.weftls(&format!("run --config {role}.toml")));
    let stop = |proxy: Proxy| {
        proxy.process.signal(Signal::TERM);
        proxy.process.finish().success();
    };
    write("server", ANY_PORT, backends[0].address());
    let server = run("server");
    let replica = site.server(&backends[0], &format!("--allow-all {HTTP}"));
    write("client", ANY_PORT, &replica.address);
    let client = run("client");
    let load = Load::of([
        Box::new(keeping_alive(client.address.clone())) as Box<dyn FnMut() + Send>,
        Box::new(connecting_each_time(client.address.clone())),
        Box::new(in_http2(client.address.clone())),
    ]);
    load.goes_on();

    let both = format!("{},{}", server.address, replica.address);
    for (role, proxy, target, backend) in [
        ("client", &client, both.as_str(), None),
        ("server", &server, backends[1].address(), Some(&backends[1])),
    ] {
        write(role, ANY_PORT, target);
        proxy.reload();
        proxy.log("route changed", "");
        load.goes_on();
        eventually("the new target is used", || match backend {
            Some(backend) => backend.connections() > 0,
            None => server.metric("http_requests_total") > 0.0,
        });
    }

    for role in ["server", "client"] {
        site.issue(role, &named(role).organizational_unit("renewed"));
    }
    for proxy in [&server, &replica, &client] {
        proxy.reload();
        load.goes_on();
    }
    assert_contains(&Wire::to(&client).ask(GET), &["OU=renewed"]);

    stop(replica);
    load.goes_on();

    write("server", &server.address, backends[1].address());
    write("client", &client.address, &both);
    let _successors = [("server", server), ("client", client)].map(|(role, old)| {
        let successor = run(role);
        stop(old);
        load.goes_on();
        successor
    });
    load.finish();
}

const ANY_PORT: &str = "127.0.0.1:0";

fn keeping_alive(address: String) -> impl FnMut() + Send {
    let mut kept = None;
    move || {
        let mut wire = kept.take().unwrap_or_else(|| Wire::new(connect(&address)));
        let response = wire.ask(&post("load"));
        assert!(response.ends_with("load"), "{response}");
        kept = (field(&response, "connection") != Some("close")).then_some(wire);
    }
}

fn connecting_each_time(address: String) -> impl FnMut() + Send {
    move || assert_status(&Wire::new(connect(&address)).ask(GET), 200)
}

fn in_http2(address: String) -> impl FnMut() + Send {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut sender = runtime.block_on(dial(&address));
    move || {
        let outcome = runtime.block_on(async {
            let request = Request::get("http://shop/").body(()).unwrap();
            let mut sender = sender.clone().ready().await?;
            let mut response = sender.send_request(request, true)?.0.await?;
            assert_eq!(response.status(), 200);
            // A body that breaks off is a failure, whatever the reason.
            while let Some(piece) = response.body_mut().data().await {
                piece.unwrap();
            }
            Ok::<_, h2::Error>(())
        });
        if let Err(error) = outcome {
            assert!(error.is_go_away(), "{error}");
            assert_eq!(error.reason(), Some(h2::Reason::NO_ERROR));
            sender = runtime.block_on(dial(&address));
        }
    }
}

async fn dial(address: &str) -> SendRequest<Bytes> {
    let stream = tokio::net::TcpStream::connect(address).await.unwrap();
    let (sender, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    sender
}
