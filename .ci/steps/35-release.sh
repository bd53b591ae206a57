# The newcomer's first command. Later steps use the binary that it leaves.
cargo run --release -- demo

# What the optimiser leaves on the stack is only seen in its own output. Naming the binary's package
# too keeps the features, and so the dependencies, as they have just been built.
cargo test --release -p weftls-kex -p weftls-cli --lib tests::remains | grep ' 3 passed'
