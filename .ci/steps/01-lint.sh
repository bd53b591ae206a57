# Formatting, types, lints and dependencies.
source .ci/install.sh
cargo fmt --all --check
cargo clippy --workspace --all-targets --locked -- -D warnings
RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps --locked

# light PACKAGE PATTERN: without its features the package builds, and pulls in nothing that matches.
light() {
  local tree
  cargo clippy -p "$1" --no-default-features --locked -- -D warnings
  tree=$(cargo tree -p "$1" --edges normal --prefix none --locked "${@:3}")
  if grep -E "^($2)[ _-]" <<<"$tree"; then
    echo "$1 must not need these" >&2
    return 1
  fi
}
light weftls 'clap|redis|quinn|axum|tonic|hyper'
light weftls-keydist 'redis|httpdate|h2|prometheus' --no-default-features
light weftls-enroll '.*postgres|weftls-proxy'
light weftls-ca '.*postgres|hyper|tokio' --no-default-features
light weftls-cli '.*postgres|plotters|redis|weftls-bench' --no-default-features
cargo clippy -p weftls-ca --no-default-features --features server --locked -- -D warnings
cargo clippy -p weftls-keydist --no-default-features --features server --locked -- -D warnings

conda deny cargo-deny=0.19
"$WEFTLS_TOOLS/deny/bin/cargo-deny" --locked check --deny warnings licenses sources bans
