# The soak at a small size: no one-time key repeats amid kills, reloads and restarts.
target=${CARGO_TARGET_DIR:-target}
"$target/debug/examples/load" --weftls "$target/release/weftls" soak --count 10000 --rounds 36
