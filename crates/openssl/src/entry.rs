//! The functions that OpenSSL calls.
//!
//! Their arguments are declared as the Rust types that they really are. For example, OpenSSL hands a
//! key back only to the manager that made it, so its `void *` is an `Option<&Key>`. Each table says
//! why its functions fit their numbers. Every body runs inside [`guard::guard`].

mod context;
mod guard;
mod hooks;
mod init;
mod ml_dsa;
mod shares;
