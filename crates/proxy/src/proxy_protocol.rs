//! Headers in version 2 of HAProxy's PROXY protocol.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use weftls::ConnectionInfo;
use weftls::pki::Certificate;

/// The header for a client's connection. `route` is its source and destination, if it used TCP.
pub(crate) fn header(
    route: Option<(SocketAddr, SocketAddr)>,
    server_name: Option<&str>,
    info: &ConnectionInfo,
) -> Vec<u8> {
    let (family, mut body) = addresses(route);
    // A tunnel's own protocol says nothing about what its streams carry.
    if let Some(alpn) = info.alpn().filter(|it| !it.starts_with(b"weftls-tunnel/")) {
        put(&mut body, ALPN, alpn);
    }
    put_text(&mut body, AUTHORITY, server_name);

    let peer = info.peer();
    let flags = match (peer, info.peer_auth()) {
        (None, _) => CLIENT_SSL,
        (Some(_), weftls::Auth::Resumed) => CLIENT_SSL | CLIENT_CERT_SESSION,
        (Some(_), _) => CLIENT_SSL | CLIENT_CERT_SESSION | CLIENT_CERT_CONNECTION,
    };
    let mut ssl = vec![flags];
    // Zero says that a certificate was presented and verified.
    ssl.extend(u32::from(peer.is_none()).to_be_bytes());
    put_text(&mut ssl, SSL_VERSION, Some("TLSv1.3"));
    put_text(&mut ssl, SSL_CN, peer.and_then(|peer| peer.common_name()));
    let suite = info.cipher_suite().as_str();
    let suite = suite.map(|name| name.replace("TLS13_", "TLS_"));
    put_text(&mut ssl, SSL_CIPHER, suite.as_deref());
    put_text(&mut ssl, SSL_GROUP, Some(&info.group().to_string()));
    put(&mut body, SSL, &ssl);

    put_text(&mut body, CLIENT_URI, peer.and_then(identity_uri));
    frame(COMMAND_PROXY, family, &body)
}

/// A backend may admit by it, so it has to be one that our own rules would count. With several
/// URIs, none of them is the identity.
fn identity_uri(peer: &Certificate) -> Option<&str> {
    (peer.identifying_uris().next()).filter(|_| peer.uris().len() == 1)
}

/// The header for a connection of the proxy's own, such as a health check.
pub(crate) fn local_header() -> Vec<u8> {
    frame(COMMAND_LOCAL, UNSPECIFIED, &[])
}

fn frame(command: u8, family: u8, body: &[u8]) -> Vec<u8> {
    let mut header = [SIGNATURE, &[command]].concat();
    put(&mut header, family, body);
    header
}

fn addresses(route: Option<(SocketAddr, SocketAddr)>) -> (u8, Vec<u8>) {
    // nginx skips the whole of a header that has no IP addresses, the client's identity included.
    // 0.0.0.0 stands in, because a backend might grant something to 127.0.0.1.
    let nowhere = SocketAddr::from(([0; 4], 0));
    let (source, destination) = route.unwrap_or((nowhere, nowhere));
    let widen = |ip: IpAddr| -> Ipv6Addr {
        match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        }
    };
    let (family, mut block) = match (source.ip().to_canonical(), destination.ip().to_canonical()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => (TCP4, [from.octets(), to.octets()].concat()),
        (from, to) => (TCP6, [widen(from).octets(), widen(to).octets()].concat()),
    };
    block.extend(source.port().to_be_bytes());
    block.extend(destination.port().to_be_bytes());
    (family, block)
}

/// Leaves out text that a backend could misread. Shortened, it could be somebody else's name.
fn put_text(output: &mut Vec<u8>, kind: u8, text: Option<&str>) {
    let is_safe = |text: &&str| text.len() <= MAX_TEXT && !text.contains(char::is_control);
    if let Some(text) = text.filter(is_safe) {
        put(output, kind, text.as_bytes());
    }
}

fn put(output: &mut Vec<u8>, kind: u8, value: &[u8]) {
    output.push(kind);
    // A header holds seven short texts at most, so this fits.
    output.extend((value.len() as u16).to_be_bytes());
    output.extend(value);
}

/// Keeps a whole header under the 4 KiB that nginx reads.
const MAX_TEXT: usize = 1024;

const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const COMMAND_LOCAL: u8 = 0x20;
const COMMAND_PROXY: u8 = 0x21;
const UNSPECIFIED: u8 = 0x00;
const TCP4: u8 = 0x11;
const TCP6: u8 = 0x21;

const ALPN: u8 = 0x01;
const AUTHORITY: u8 = 0x02;
const SSL: u8 = 0x20;
const SSL_VERSION: u8 = 0x21;
const SSL_CN: u8 = 0x22;
const SSL_CIPHER: u8 = 0x23;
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
            let request = uris.iter().copied().fold(Request::new("a"), Request::uri);
            let peer = ca.issue(&request).unwrap();
            assert_eq!(identity_uri(peer.leaf()), passed.then_some(uris[0]));
        }
    }

    #[test]
    fn addresses_take_the_narrowest_family() {
        let route = |from: &str, to: &str| Some((from.parse().unwrap(), to.parse().unwrap()));
        assert_eq!(
            addresses(route("192.0.2.1:258", "[::ffff:192.0.2.2]:3")),
            (TCP4, vec![192, 0, 2, 1, 192, 0, 2, 2, 1, 2, 0, 3])
        );
        let (family, block) = addresses(route("[::1]:258", "[::2]:3"));
        assert_eq!(
            (family, block[15], &block[31..]),
            (TCP6, 1, &[2, 1, 2, 0, 3][..])
        );
        assert_eq!(addresses(None), (TCP4, vec![0; 12]));
        assert_eq!(local_header(), b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0");
    }

    #[test]
    fn text_that_could_be_misread_is_left_out() {
        let mut output = Vec::new();
        for text in [
            "admin\0x",
            "a\r\nX-User: admin",
            &"a".repeat(MAX_TEXT + 1),
            "é",
        ] {
            put_text(&mut output, SSL_CN, Some(text));
        }
        assert_eq!(output, [SSL_CN, 0, 2, 0xc3, 0xa9]);
    }
}
