# The newcomer's first command. Later steps use the binary that it leaves.
cargo run --release -- demo
