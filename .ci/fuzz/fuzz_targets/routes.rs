//! The file of `weftls run`, and the addresses and patterns in it.

#![no_main]

use weftls_fuzz::Script;
use weftls_proxy::{Address, UriPattern};

use self::document::Document;

// The binary keeps this private.
#[allow(dead_code)]
#[path = "../../../crates/cli/src/proxy/file/document.rs"]
mod document;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut script = Script(data);
    let as_utf16 = *script.choose(&[false, true]);
    let text = String::from_utf8_lossy(&script.edit(SAMPLE.as_bytes())).into_owned();
    let bytes = match as_utf16 {
        true => Vec::from_iter(
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes),
        ),
        false => text.clone().into_bytes(),
    };
    let lines = 1..=1 + text.matches('\n').count();
    let document = match Document::parse(&bytes) {
        Ok(document) => document,
        Err(mistake) => return assert!(lines.contains(&mistake.line) && !mistake.cause.is_empty()),
    };

    for section in &document.routes {
        // A name goes into metrics and URLs as it is.
        assert!(
            section
                .name
                .bytes()
                .all(|it| it.is_ascii_graphic() && !b"\"\\/".contains(&it))
        );
    }
    let in_routes = document.routes.iter().flat_map(|it| &it.settings);
    for (value, line) in document
        .top
        .iter()
        .chain(in_routes)
        .flat_map(|it| &it.values)
    {
        assert!(lines.contains(line) && !value.contains(char::is_control));
        let _ = value.parse::<UriPattern>();
        if let Ok(address) = value.parse::<Address>() {
            assert_eq!(address.to_string().parse::<Address>().unwrap(), address);
        }
    }
});

const SAMPLE: &str = r#"cert = "tls.crt" # ours
Max_Concurrent_Conns = 1_000
resumption = true

[server.orders]
listen = "[::1]:8443"
target = 'unix:/run/orders.sock'
allow-uri = [
  "spiffe://shop/ns/*/sa/**",
]

[client]
ledger = { listen = ":9001", target = ["ledger-1:8443", "10.0.0.2:8443"] }
"other.name".listen = """systemd:\u0074ls"""
"#;
