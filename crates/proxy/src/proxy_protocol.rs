//! Headers in version 2 of HAProxy's PROXY protocol.

use std::net::{IpAddr, SocketAddr};

use ppp::v2::{
    Addresses, Builder, Command, IPv4, IPv6, Protocol, Type, Version, WriteToHeader, Writer,
};
use weftls::ConnectionInfo;
use weftls::pki::Certificate;

/// The header for a client's connection. `route` is its source and destination, if it used TCP.
pub(crate) fn header(
    route: Option<(SocketAddr, SocketAddr)>,
    server_name: Option<&str>,
    info: &ConnectionInfo,
) -> Vec<u8> {
    let mut body = Writer::default();
    // A tunnel's own protocol says nothing about what its streams carry.
    if let Some(alpn) = info
        .alpn()
        .filter(|alpn| !alpn.starts_with(b"weftls-tunnel/"))
    {
        put(&mut body, Type::ALPN, alpn);
    }
    put_text(&mut body, Type::Authority, server_name);

    let peer = info.peer();
    let flags = match (peer, info.peer_auth()) {
        (None, _) => CLIENT_SSL,
        (Some(_), weftls::Auth::Resumed) => CLIENT_SSL | CLIENT_CERT_SESSION,
        (Some(_), _) => CLIENT_SSL | CLIENT_CERT_SESSION | CLIENT_CERT_CONNECTION,
    };
    // Zero says that a certificate was presented and verified.
    let mut ssl = Writer::from(vec![flags, 0, 0, 0, peer.is_none().into()]);
    put_text(&mut ssl, Type::SSLVersion, Some("TLSv1.3"));
    put_text(
        &mut ssl,
        Type::SSLCommonName,
        peer.and_then(|peer| peer.common_name()),
    );
    let suite = info.cipher_suite().as_str();
    let suite = suite.map(|name| name.replace("TLS13_", "TLS_"));
    put_text(&mut ssl, Type::SSLCipher, suite.as_deref());
    put_text(&mut ssl, SSL_GROUP, Some(&info.group().to_string()));
    put(&mut body, Type::SSL, &ssl.finish());

    put_text(&mut body, CLIENT_URI, peer.and_then(identity_uri));
    frame(Command::Proxy, Protocol::Stream, addresses(route), body)
}

/// A backend may admit by it, so it has to be one that our own rules would count. With several
/// URIs, none of them is the identity.
fn identity_uri(peer: &Certificate) -> Option<&str> {
    (peer.identifying_uris().next()).filter(|_| peer.uris().len() == 1)
}

/// The header for a connection of the proxy's own, such as a health check.
pub(crate) fn local_header() -> Vec<u8> {
    frame(
        Command::Local,
        Protocol::Unspecified,
        Addresses::Unspecified,
        Writer::default(),
    )
}

fn frame(command: Command, protocol: Protocol, addresses: Addresses, body: Writer) -> Vec<u8> {
    let header = Builder::with_addresses(Version::Two | command, protocol, addresses);
    let header = header.write_payload(&body.finish()[..]);
    header.and_then(Builder::build).expect(FITS)
}

fn addresses(route: Option<(SocketAddr, SocketAddr)>) -> Addresses {
    // nginx skips the whole of a header that has no IP addresses, the client's identity included.
    // 0.0.0.0 stands in, because a backend might grant something to 127.0.0.1.
    let nowhere = SocketAddr::from(([0; 4], 0));
    let (source, destination) = route.unwrap_or((nowhere, nowhere));
    let widen = |ip| match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    let (from_port, to_port) = (source.port(), destination.port());
    match (source.ip().to_canonical(), destination.ip().to_canonical()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => IPv4::new(from, to, from_port, to_port).into(),
        (from, to) => IPv6::new(widen(from), widen(to), from_port, to_port).into(),
    }
}

/// Leaves out text that a backend could misread. Shortened, it could be somebody else's name.
fn put_text(output: &mut Writer, kind: impl Into<u8>, text: Option<&str>) {
    let is_safe = |text: &&str| text.len() <= MAX_TEXT && !text.contains(char::is_control);
    if let Some(text) = text.filter(is_safe) {
        put(output, kind, text.as_bytes());
    }
}

fn put(output: &mut Writer, kind: impl Into<u8>, value: &[u8]) {
    (kind.into(), value).write_to(output).expect(FITS);
}

/// Keeps a whole header under the 4 KiB that nginx reads.
const MAX_TEXT: usize = 1024;
const FITS: &str = "a header holds seven short texts at most";

const SSL_GROUP: u8 = 0x26;
/// The first of the types that are set aside for applications.
const CLIENT_URI: u8 = 0xe0;

const CLIENT_SSL: u8 = 0x01;
const CLIENT_CERT_CONNECTION: u8 = 0x02;
const CLIENT_CERT_SESSION: u8 = 0x04;

#[cfg(test)]
mod tests {
    use weftls::pki::{Algorithm, Authority, Request};

    use super::*;

    #[test]
    fn only_a_sole_uri_that_counts_is_passed_on() {
        let ca = Authority::generate("root", Algorithm::Ed25519).unwrap();
        for (uris, passed) in [
            (&["spiffe://shop/a"][..], true),
            (&["urn:a"], true),
            (&["spiffe://shop"], false),
            (&["urn:a", "spiffe://shop/a"], false),
        ] {
            let request = uris
                .iter()
                .copied()
                .fold(Request::new("a"), Request::uri)
                .danger_any_spiffe_id();
            let peer = ca.issue(&request).unwrap();
            assert_eq!(identity_uri(peer.leaf()), passed.then_some(uris[0]));
        }
    }

    #[test]
    fn addresses_take_the_narrowest_family() {
        let route = |from: &str, to: &str| Some((from.parse().unwrap(), to.parse().unwrap()));
        let narrow = addresses(route("192.0.2.1:258", "[::ffff:192.0.2.2]:3"));
        assert_eq!(
            narrow,
            IPv4::new([192, 0, 2, 1], [192, 0, 2, 2], 258, 3).into()
        );
        let wide = addresses(route("[::1]:258", "192.0.2.2:3"));
        assert_eq!(
            wide,
            route("[::1]:258", "[::ffff:192.0.2.2]:3").unwrap().into()
        );
        assert_eq!(addresses(None), IPv4::new([0; 4], [0; 4], 0, 0).into());
        assert_eq!(local_header(), b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0");
    }

    #[test]
    fn text_that_could_be_misread_is_left_out() {
        let mut output = Writer::default();
        for text in [
            "admin\0x",
            "a\r\nX-User: admin",
            &"a".repeat(MAX_TEXT + 1),
            "é",
        ] {
            put_text(&mut output, Type::SSLCommonName, Some(text));
        }
        assert_eq!(output.finish(), [0x22, 0, 2, 0xc3, 0xa9]);
    }
}
