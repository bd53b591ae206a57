use std::io;

/// Why a client or a store could not be set up. Nothing that happens later is an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A client was given no address.
    #[error("a KeyDist client needs at least one address")]
    NoAddress,
    /// An address is not `HOST:PORT`.
    #[error("the KeyDist address {0:?} is not HOST:PORT")]
    Address(String),
    /// The name that the service's certificate should have is not one that a certificate can have.
    #[error("the KeyDist name {0:?} is not a DNS name, an IP address or a URI")]
    ServerName(String),
    /// The system refused the client's thread.
    #[error("cannot start the KeyDist client: {0}")]
    Thread(io::Error),
    /// The store's URL or TLS settings are unusable.
    #[error("cannot use the store: {0}")]
    Store(String),
}
