# Tests that need outside programs are marked #[ignore]. They start those programs themselves.
source .ci/install.sh
debian curl libfaketime openssl default-jdk-headless strace strongswan-pki libstrongswan-standard-plugins
peers
released

# These run in steps of their own, because they need something else, or only on request.
elsewhere=(cortex_m in_postgresql by_its_authors as_root on_request)
cargo test --workspace --exclude weftls-openssl --tests -- --ignored "${elsewhere[@]/#/--skip=}"
