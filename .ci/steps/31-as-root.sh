# Tests that give files to other users.
source .ci/install.sh
[ "$(id -u)" = 0 ] || lacking root
cargo test --workspace --test pki -- --ignored as_root | grep ' 2 passed'
