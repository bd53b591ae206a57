//! A stranger's ClientHello: the key shares of every group, and the list of schemes.

#![no_main]

use std::sync::{Arc, LazyLock};

use weftls::rustls::{ClientConnection, ServerConfig, ServerConnection};
use weftls::{Endpoint, Group, Looma};
use weftls_fuzz::{Script, assert_printable, endpoints};

#[path = "../../../crates/proxy/src/server_name.rs"]
mod server_name;

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&SITE); }, |data: &[u8]| {
    let mut script = Script(data);
    let valid = script.choose(&SITE.hellos);
    let edited = script.edit(valid);
    let logged = server_name::requested(&edited);
    assert!(logged.as_deref() == Some("server") || edited != *valid);
    let mut connection = ServerConnection::new(SITE.config.clone()).unwrap();
    let outcome = SITE.server.handshake().drive(|| {
        let mut input = &edited[..];
        while connection.read_tls(&mut input)? > 0 {
            connection.process_new_packets().map_err(std::io::Error::other)?;
        }
        Ok(())
    });
    assert!(connection.is_handshaking());
    let answered = outcome.map_err(assert_printable).is_ok() && connection.wants_write();
    assert!(answered || edited != *valid);
});

struct Site {
    server: Endpoint,
    config: Arc<ServerConfig>,
    hellos: Vec<Vec<u8>>,
}

static SITE: LazyLock<Site> = LazyLock::new(|| {
    let hybrid = |name, groups: &[Group]| {
        let [builder] = endpoints([name]);
        let builder = builder.require(weftls::Require::Any).looma(Looma::Hybrid);
        builder.groups(groups.iter().copied()).build().unwrap()
    };
    let hellos = Group::ALL.iter().map(|group| {
        let config = Arc::new(hybrid("client", &[*group]).client_config());
        let mut connection = ClientConnection::new(config, "server".try_into().unwrap()).unwrap();
        let mut hello = Vec::new();
        while connection.wants_write() {
            connection.write_tls(&mut hello).unwrap();
        }
        hello
    });
    let server = hybrid("server", Group::ALL);
    Site {
        config: Arc::new(server.server_config()),
        server,
        hellos: hellos.collect(),
    }
});
