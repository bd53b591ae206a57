# Each fuzz target runs on seeded random inputs. docs/testing.md says how to fuzz in earnest.
source .ci/install.sh
debian g++
target=${CARGO_TARGET_DIR:-target}
cargo build --quiet --manifest-path .ci/fuzz/Cargo.toml --locked --target-dir "$target"

fuzz() {
  prints 'Done 2000 runs' -- "$1" -runs=2000 -seed=1 -max_len=256 -len_control=0 | sed "s|^|${1##*/}: |"
}
export -f fuzz prints
basename -s .rs .ci/fuzz/fuzz_targets/*.rs | xargs -P "$(nproc)" -I{} bash -euo pipefail -c "fuzz '$target/debug/{}'"
