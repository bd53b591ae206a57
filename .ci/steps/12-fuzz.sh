# Each fuzz target runs on seeded random inputs. docs/testing.md says how to fuzz in earnest.
source .ci/install.sh
debian g++
target=${CARGO_TARGET_DIR:-target}
cargo build --quiet --manifest-path .ci/fuzz/Cargo.toml --locked --target-dir "$target"
for source in .ci/fuzz/fuzz_targets/*.rs; do
  name=$(basename "$source" .rs)
  echo "-- $name"
  prints 'Done 2000 runs' -- "$target/debug/$name" -runs=2000 -seed=1 -max_len=256 -len_control=0
done
