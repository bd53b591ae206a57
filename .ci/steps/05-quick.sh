# Formatting, types and lints, which need only Rust.
cargo fmt --all --check
cargo clippy --workspace --all-targets --locked -- -D warnings
