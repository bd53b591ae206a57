# A short run of the load driver: no connection fails while keys change every second.
target=${CARGO_TARGET_DIR:-target}
"$target/debug/examples/load" --weftls "$target/release/weftls" soak --count 5000
