# The soak at a small size: no one-time key repeats amid kills, reloads, restarts and renewals.
source .ci/install.sh
peers
cargo build --release -p weftls-openssl

target=${CARGO_TARGET_DIR:-target}
"$target/debug/examples/load" --weftls "$target/release/weftls" soak \
  --module "$target/release/libweftls_openssl.so" --count 20000 --rounds 48 --valid-for 30s
