# Tests that need outside programs are marked #[ignore]. They start those programs themselves.
source .ci/install.sh
debian curl openssl default-jdk-headless strace
peers
released

# These run in steps of their own, because they need something else, or only on request.
elsewhere=(cortex_m by_its_authors as_root on_request)
cargo test --workspace --tests -- --ignored "${elsewhere[@]/#/--skip=}"
