# The fuzz targets still build, and each runs. docs/testing.md says how to fuzz in earnest.
source .ci/install.sh
debian g++
target=${CARGO_TARGET_DIR:-target}
cargo build --quiet --manifest-path .ci/fuzz/Cargo.toml --locked --target-dir "$target"
for source in .ci/fuzz/fuzz_targets/*.rs; do
  name=$(basename "$source" .rs)
  # Given a file, libFuzzer runs that one input.
  "$target/debug/$name" "$source" 2>&1 | grep Executed
done
