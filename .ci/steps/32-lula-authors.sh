# The signature that LULA I's authors published.
source .ci/install.sh
shared vectors/lula-i.json
cargo test --workspace --lib -- --ignored by_its_authors | grep ' 1 passed'
