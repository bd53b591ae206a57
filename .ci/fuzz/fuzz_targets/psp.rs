//! PSP packets, and the key exchange's messages from a client that has authenticated.

#![no_main]

use std::sync::LazyLock;

use tokio::io::{AsyncWriteExt, duplex};
use tokio::runtime::Runtime;
use weftls::Endpoint;
use weftls_fuzz::{Script, assert_printable, endpoints, runtime};
use weftls_psp::{Device, Exchange, Packet, SoftwareDevice, Version};

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&ENDPOINTS); }, |data: &[u8]| {
    let mut script = Script(data);
    let code = script.below(VERSIONS.len());
    match script.byte() {
        0 => RUNTIME.block_on(messages(code, script)),
        _ => packet(VERSIONS[code], script),
    }
});

/// Only the packet that was sealed opens, once, and a refused one does not use up its IV.
fn packet(version: Version, mut script: Script<'_>) {
    let device = SoftwareDevice::new().unwrap();
    let (mut opener, association) = device.rx_assoc(version).unwrap();
    let payload = vec![0x5a; script.below(300)];
    let mut sealer = device.tx_assoc(association).unwrap();
    let mut valid = sealer.seal(253, &payload).unwrap();
    let mut edited = script.edit(&valid);
    let (unchanged, spi) = (edited == valid, Packet::peek_spi(&edited));
    match opener.open(&mut edited) {
        Ok(packet) => {
            assert!(unchanged, "a changed packet opened");
            assert_eq!((packet.payload(), spi), (&payload[..], Some(opener.spi())));
        }
        Err(_) => assert!(!unchanged),
    }
    assert_eq!(opener.open(&mut valid).is_ok(), !unchanged);
}

/// The server finishes on a key of its version and a start marker for its SPI, and on nothing else.
async fn messages(code: usize, script: Script<'_>) {
    let (head, key, start) = ([1, code as u8], vec![7; 16 << code], [2, 0, 0, 0, 1]);
    let sent = script.edit(&[&head[..], &[0, 0, 0, 9], &key, &start].concat());
    let is_sound = sent.starts_with(&head)
        && sent
            .get(6 + key.len()..)
            .is_some_and(|rest| rest.starts_with(&start))
        && !matches!(sent[2..6], [0 | 0x80, 0, 0, 0]);

    let ([server, client], (near, far)) = (&*ENDPOINTS, duplex(1 << 20));
    let exchange = Exchange::new(server, SoftwareDevice::new().unwrap(), VERSIONS[code]);
    let (accepted, _stream) = tokio::join!(exchange.accept(far), async {
        let (mut stream, _) = client
            .connect("server".try_into().unwrap(), near)
            .await
            .unwrap();
        let _ = stream.write_all(&sent).await;
        let _ = stream.shutdown().await;
        stream
    });
    assert_eq!(accepted.map_err(assert_printable).is_ok(), is_sound);
}

static RUNTIME: LazyLock<Runtime> = LazyLock::new(runtime);
static ENDPOINTS: LazyLock<[Endpoint; 2]> = LazyLock::new(|| {
    endpoints(["server", "client"]).map(|it| it.build().unwrap().with_alpn(["weftls-psp/1"]))
});

/// In the order of their codes.
const VERSIONS: [Version; 2] = [Version::AesGcm128, Version::AesGcm256];
