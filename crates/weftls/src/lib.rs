//! Post-quantum mutual TLS for rustls and quinn.
