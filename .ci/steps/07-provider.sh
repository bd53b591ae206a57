# The OpenSSL provider, as users build it, inside each program that it is meant for.
source .ci/install.sh
debian binutils faketime openssl util-linux valgrind
peers
conda openssl351 openssl=3.5.1
conda openssl35 openssl=3.5
conda openssl4 openssl=4
/usr/bin/openssl version | grep -q '^OpenSSL 3\.0\.' || lacking "a system whose own OpenSSL is 3.0"

cargo build --release
cargo build --release -p weftls-openssl
export WEFTLS_MODULE=$(realpath "${CARGO_TARGET_DIR:-target}/release/libweftls_openssl.so")
export WEFTLS_BINARY=$(realpath "${CARGO_TARGET_DIR:-target}/release/weftls")
export WEFTLS_OPENSSL30=/usr/bin
export WEFTLS_OPENSSL351=$WEFTLS_TOOLS/openssl351/bin
export WEFTLS_OPENSSL35=$WEFTLS_TOOLS/openssl35/bin
export WEFTLS_OPENSSL4=$WEFTLS_TOOLS/openssl4/bin
# The whole workspace is named so that nothing is built again with other features.
cargo test --workspace --test programs -- --ignored
