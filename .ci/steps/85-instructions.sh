# Instruction counts stay where they were. After a change that should move them, or a new compiler:
#   cargo run --release -- bench instructions >.ci/instructions.txt
source .ci/install.sh
debian valgrind
"${CARGO_TARGET_DIR:-target}/release/weftls" bench instructions --against .ci/instructions.txt
