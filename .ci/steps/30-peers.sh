# Tests that need outside programs are marked #[ignore]. They start those programs themselves.
source .ci/install.sh
debian curl openssl default-jdk-headless
conda peers 'openssl>=3.5,<4' curl nginx valkey-server
WEFTLS_PEERS=$WEFTLS_TOOLS/peers/bin cargo test --workspace --tests -- --ignored
