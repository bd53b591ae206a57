# The hash, HQC and LULA crates on an emulated aarch64 processor, accelerated and portable.
source .ci/install.sh
debian qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
conda rust-aarch64 rust=1.94 rust-std-aarch64-unknown-linux-gnu=1.94

export PATH=$WEFTLS_TOOLS/rust-aarch64/bin:$PATH
# Another compiler would make the host's build scripts stale.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/aarch64
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER='qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu'

# The whole HQC response files are slow here, so they are regenerated only on request.
[ -n "${WEFTLS_THOROUGH:-}" ] && skip=() || skip=(--skip response_files)

# Each of these tests goes through every back end. The rest of LULA's take too long.
output=$(cargo test --release --target aarch64-unknown-linux-gnu --tests \
  -p weftls-hashsig -p weftls-hqc -p weftls-lula -- --show-output "${skip[@]}" \
  --skip tests::cache --skip tests::faults --skip tests::formats --skip tests::refusals \
  --skip tests::secrets --skip tests::vectors::q40 --skip tests::vectors::lula_i) ||
  { echo "$output" >&2; exit 1; }
grep '^test result' <<<"$output"
for expected in 'back end: neon' 'HQC on neon' 'HQC on portable' 'tiny_on_every_back_end ... ok'; do
  grep -qF "$expected" <<<"$output" || { echo "no test reported: $expected" >&2; exit 1; }
done
