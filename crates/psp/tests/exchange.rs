//! Key exchanges between two hosts, and against peers that break the rules.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::timeout;
use weftls::pki::{Algorithm, Authority, Request};
use weftls::tokio_rustls::TlsConnector;
use weftls::{Auth, Builder, Credentials, Endpoint};
use weftls_psp::{
    Device, Error, Exchange, Opener, PacketError, Sealer, Session, SoftwareDevice, Version,
};

#[tokio::test]
async fn keys_cross_both_ways_under_looma() {
    let ca = authority();
    for version in [Version::AesGcm128, Version::AesGcm256] {
        let (server, client) = (
            host(named(&ca, "orders"), version),
            host(named(&ca, "billing"), version),
        );
        let (accepted, connected) = exchange(&server, &client).await;
        let (mut orders, mut billing) = (accepted.unwrap(), connected.unwrap());
        assert_eq!(pass(&mut orders, &mut billing), Ok(()));
        assert_eq!(pass(&mut billing, &mut orders), Ok(()));
        let info = orders.2.info();
        assert_eq!(info.peer().unwrap().common_name(), Some("billing"));
        assert_eq!(
            (info.peer_auth(), info.own_auth()),
            (Auth::Looma, Auth::Looma)
        );

        // Both devices gave out SPI 1, and yet a packet cannot be reflected to its sender.
        let mut packet = orders.0.seal(253, b"hello").unwrap();
        assert_eq!(
            orders.1.open(&mut packet).unwrap_err(),
            PacketError::NotAuthentic
        );
    }
}

#[tokio::test]
async fn a_rotation_on_either_side_calls_for_renewal_and_loses_nothing() {
    let ca = authority();
    let (server, client) = (
        host(named(&ca, "orders"), V0),
        host(named(&ca, "billing"), V0),
    );
    for server_rotates in [true, false] {
        let (accepted, connected) = exchange(&server, &client).await;
        let (mut near, mut far) = (accepted.unwrap(), connected.unwrap());
        if !server_rotates {
            std::mem::swap(&mut near, &mut far);
        }
        let device = if server_rotates {
            server.device()
        } else {
            client.device()
        };
        assert!(
            timeout(Duration::from_millis(20), far.2.renewal_due())
                .await
                .is_err()
        );

        device.rotate().unwrap();
        let both = async { tokio::join!(near.2.renewal_due(), far.2.renewal_due()) };
        timeout(Duration::from_secs(60), both).await.unwrap();
        assert_eq!(pass(&mut far, &mut near), Ok(()));

        let (accepted, connected) = exchange(&server, &client).await;
        let (mut orders, mut billing) = (accepted.unwrap(), connected.unwrap());
        device.rotate().unwrap();
        assert_eq!(pass(&mut far, &mut near), Err(PacketError::Retired));
        assert_eq!(pass(&mut orders, &mut billing), Ok(()));
        assert_eq!(pass(&mut billing, &mut orders), Ok(()));
    }
}

#[tokio::test]
async fn a_recheck_finds_a_peer_that_has_been_revoked() {
    let ca = authority();
    let [orders, billing] =
        ["orders", "billing"].map(|name| ca.issue(&Request::new(name)).unwrap());
    let crl = ca.crl(&[billing.leaf()]).unwrap();
    let endpoint = |identity| {
        let credentials = Credentials::new(ca.trust()).identity(identity);
        Endpoint::builder(credentials).build().unwrap()
    };
    let endpoints = [orders.clone(), billing].map(endpoint);
    let [server, client] = (endpoints.each_ref())
        .map(|endpoint| Exchange::new(endpoint, SoftwareDevice::new().unwrap(), V0));
    let (accepted, connected) = exchange(&server, &client).await;
    let (accepted, connected) = (accepted.unwrap().2, connected.unwrap().2);
    server.recheck(&accepted).unwrap();
    client.recheck(&connected).unwrap();

    let trust = ca.trust().with_crl_bytes("ca.crl", crl.as_bytes()).unwrap();
    endpoints[0]
        .reload(Credentials::new(trust).identity(orders))
        .unwrap();
    let refusal = server.recheck(&accepted).unwrap_err();
    assert!(refusal.to_string().contains("revoked"), "{refusal}");
}

#[tokio::test]
async fn both_sides_name_a_version_mismatch() {
    let ca = authority();
    let server = host(named(&ca, "orders"), Version::AesGcm256);
    let (accepted, connected) = exchange(&server, &host(named(&ca, "billing"), V0)).await;
    assert!(matches!(
        accepted,
        Err(Error::OtherVersion(Version::AesGcm256))
    ));
    assert!(matches!(connected, Err(Error::OtherVersion(V0))));
}

#[tokio::test]
async fn a_refused_or_anonymous_client_gets_no_key() {
    let ca = authority();
    let client = host(named(&ca, "billing"), V0);
    for (server, reason) in [
        (
            named(&ca, "orders").admit(|_| false),
            "no access rule admits",
        ),
        (
            named(&ca, "orders").client_auth(false),
            "presented no certificate",
        ),
    ] {
        let server = host(server, V0);
        let (accepted, connected) = exchange(&server, &client).await;
        assert!(accepted.unwrap_err().to_string().contains(reason));
        assert!(connected.is_err());
        assert_eq!(server.device().rx_assoc(V0).unwrap().1.spi(), 1);
    }
}

#[tokio::test]
async fn the_wire_format_is_fixed_and_nothing_starts_without_the_marker() {
    let ca = authority();
    let client = named(&ca, "billing").build().unwrap();
    let key = |spi: u32| [&[1, 0], &spi.to_be_bytes()[..], &[9; 16]].concat();
    let alpn: &[&[u8]] = &[b"weftls-psp/1"];
    for (protocols, script, refusal) in [
        (alpn, [key(7), vec![2, 0, 0, 0, 1]].concat(), None),
        (alpn, key(7), Some("left before its start marker")),
        (
            alpn,
            [key(7), vec![2, 0, 0, 0, 2]].concat(),
            Some("start marker for our SPI"),
        ),
        (alpn, vec![2, 0, 0, 0, 1], Some("came before the key")),
        (alpn, key(1 << 31), Some("reserved")),
        (alpn, vec![1, 2], Some("does not use our PSP version")),
        (alpn, b"GET /".to_vec(), Some("unknown type")),
        (&[], key(7), Some("did not negotiate")),
    ] {
        let server = host(named(&ca, "orders"), V0);
        let mut config = client.client_config();
        config.alpn_protocols = protocols.iter().map(|it| it.to_vec()).collect();
        let (near, far) = duplex(65536);
        let (accepted, mut stream) = tokio::join!(server.accept(far), async {
            let connecting =
                TlsConnector::from(Arc::new(config)).connect("orders".try_into().unwrap(), near);
            let mut stream = connecting.await.unwrap();
            stream.write_all(&script).await.unwrap();
            stream.shutdown().await.unwrap();
            stream
        });
        if let Some(refusal) = refusal {
            let error = accepted.unwrap_err().to_string();
            assert!(error.contains(refusal), "{error}");
            continue;
        }
        let mut answer = [0; 27];
        stream.read_exact(&mut answer).await.unwrap();
        assert_eq!(
            (&answer[..6], &answer[22..]),
            (&[1, 0, 0, 0, 0, 1][..], &[2, 0, 0, 0, 7][..])
        );
    }
}

type Host = Exchange<SoftwareDevice>;
type Keys = (Sealer, Opener, Session<DuplexStream>);

fn authority() -> Authority {
    Authority::generate("test root", Algorithm::MlDsa44).unwrap()
}

fn named(ca: &Authority, name: &str) -> Builder {
    Endpoint::builder(Credentials::new(ca.trust()).identity(ca.issue(&Request::new(name)).unwrap()))
}

fn host(builder: Builder, version: Version) -> Host {
    Exchange::new(
        &builder.build().unwrap(),
        SoftwareDevice::new().unwrap(),
        version,
    )
}

async fn exchange(server: &Host, client: &Host) -> (Result<Keys, Error>, Result<Keys, Error>) {
    let (near, far) = duplex(65536);
    tokio::join!(
        server.accept(far),
        client.connect("orders".try_into().unwrap(), near)
    )
}

fn pass(from: &mut Keys, to: &mut Keys) -> Result<(), PacketError> {
    let mut packet = from.0.seal(253, b"hello").unwrap();
    assert_eq!(to.1.open(&mut packet)?.payload(), b"hello");
    Ok(())
}

const V0: Version = Version::AesGcm128;
