//! Peers that have met: a hello with a token, and the id that stands for a chain.

#![no_main]

use std::sync::{Arc, LazyLock};

use sha2::{Digest, Sha256};
use weftls::rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};
use weftls_fuzz::{Script, endpoints};

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&PAIR); }, |data: &[u8]| {
    let mut script = Script(data);
    match script.byte() % 2 {
        0 => chain_id(script),
        _ => hello(script),
    }
});

/// Only the right id, with the right length, gives a chain.
fn chain_id(mut script: Script<'_>) {
    let valid = Sha256::digest(&PAIR.certificate_message);
    let length = PAIR.certificate_message.len() ^ usize::from(script.byte() % 4);
    let (edited, mut output) = (script.edit(&valid), vec![0; length]);
    let restored = PAIR.server.cert_decompressors[0].decompress(&edited, &mut output);
    let is_right = edited == valid[..] && length == PAIR.certificate_message.len();
    assert_eq!(restored.is_ok(), is_right);
    assert!(!is_right || output == PAIR.certificate_message);
}

/// Whatever a stranger makes of a hello that was withheld, the client's next handshake succeeds.
fn hello(script: Script<'_>) {
    let name = "server".try_into().unwrap();
    let mut client = ClientConnection::new(PAIR.client.clone(), name).unwrap();
    let mut withheld = Vec::new();
    while client.write_tls(&mut withheld).unwrap() > 0 {}
    let edited = script.edit(&withheld);
    let mut stranger = ServerConnection::new(PAIR.server.clone()).unwrap();
    let mut input = &edited[..];
    while stranger.read_tls(&mut input).is_ok_and(|read| read > 0)
        && stranger.process_new_packets().is_ok()
    {}
    handshake(&PAIR.client, &PAIR.server);
}

struct Pair {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
    certificate_message: Vec<u8>,
}

static PAIR: LazyLock<Pair> = LazyLock::new(|| {
    let [near, far] = endpoints(["client", "server"]).map(|it| it.build().unwrap());
    let (client, server) = (
        Arc::new(near.client_config()),
        Arc::new(far.server_config()),
    );
    handshake(&client, &server);
    let leaf = handshake(&client, &server);
    assert_eq!(
        (near.stats().chains_omitted, far.stats().chains_omitted),
        (1, 1)
    );
    let length = |bytes: usize| (bytes as u32).to_be_bytes()[1..].to_vec();
    let parts = [
        vec![0],
        length(leaf.len() + 5),
        length(leaf.len()),
        leaf,
        vec![0, 0],
    ];
    Pair {
        client,
        server,
        certificate_message: parts.concat(),
    }
});

/// Runs a handshake that has to succeed. Returns the client's certificate.
fn handshake(client: &Arc<ClientConfig>, server: &Arc<ServerConfig>) -> Vec<u8> {
    let name = "server".try_into().unwrap();
    let mut near = Connection::from(ClientConnection::new(client.clone(), name).unwrap());
    let mut far = Connection::from(ServerConnection::new(server.clone()).unwrap());
    deliver(&mut near, &mut far);
    deliver(&mut far, &mut near);
    deliver(&mut near, &mut far);
    assert!(!far.is_handshaking());
    far.peer_certificates().unwrap()[0].to_vec()
}

fn deliver(from: &mut Connection, to: &mut Connection) {
    let mut flight = Vec::new();
    while from.write_tls(&mut flight).unwrap() > 0 {}
    let mut rest = &flight[..];
    while !rest.is_empty() {
        to.read_tls(&mut rest).unwrap();
        to.process_new_packets().unwrap();
    }
}
