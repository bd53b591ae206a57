# A short run of the load driver: no connection fails while keys change every second.
cargo build -p weftls-cli -p weftls-proxy --bins --example load
bin=${CARGO_TARGET_DIR:-target}/debug
"$bin/examples/load" --weftls "$bin/weftls" soak --count 2000
