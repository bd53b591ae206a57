# The kernels that this processor would not choose, or cannot run.
source .ci/install.sh

echo "-- LULA's known answer on each back end"
for backend in portable avx2 sha-ni; do
  WEFTLS_BACKEND=$backend passes tests::vectors::q40 cargo test -p weftls-lula --lib -- --exact
done

echo "-- Guests and processes that are restored twice"
guests
prints '_with_a_driver_for_the_generation_id ... ok' '_without_a_driver_for_the_generation_id ... ok' \
  'has_no_random_generator ... ok' 'only_a_false_promise_repeats_secrets ... ok' 'criu_restores ... ok' \
  'aws_lc_makes_the_shares ... ok' -- \
  cargo test --workspace --test proxy -- --ignored in_a_guest

echo "-- LULA's C verifier on an emulated Cortex-M"
debian gcc-arm-none-eabi qemu-system-arm
passes agrees_on_a_cortex_m_within_4_kib_of_code_and_2_kib_of_stack cargo test --workspace --test device -- --ignored

# The whole HQC response files take minutes under emulation, so they are regenerated only on request.
[ -n "${WEFTLS_THOROUGH:-}" ] && skip=() || skip=(--skip response_files)

echo "-- aarch64, accelerated and portable"
aarch64
# Each of these tests goes through every back end. The rest of LULA's take too long.
CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
  CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER='qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu' \
  prints 'back end: neon' 'HQC on neon' 'HQC on portable' 'tiny_on_every_back_end ... ok' -- \
  for_aarch64 cargo test --release --target aarch64-unknown-linux-gnu --tests \
  -p weftls-hashsig -p weftls-hqc -p weftls-lula -- --show-output "${skip[@]}" \
  --skip tests::cache --skip tests::faults --skip tests::formats --skip tests::refusals \
  --skip tests::secrets --skip tests::vectors::q40 --skip tests::vectors::lula_i

echo "-- AVX-512, IFMA and GFNI"
debian bochs bochs-term bochsbios vgabios binutils gcc python3
shared tools/avx512-runner/run.py
emulate=$PWD/../shared/tools/avx512-runner/run.py

# static OPTION...: builds a test program that needs no operating system's libraries, and prints its path.
static() {
  cargo rustc -q "$@" --message-format json-render-diagnostics -- -C target-feature=+crt-static |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}
hqc_kernels=$(static -p weftls-hqc --lib --profile bench)
hqc_answers=$(static -p weftls-hqc --test hqc --profile bench)
kex=$(static -p weftls-kex --lib --profile bench)
hashsig=$(static -p weftls-hashsig --lib --profile test)
lula=$(static -p weftls-lula --lib --profile test)

(
  # These tests fail if they find no such back end.
  export WEFTLS_TEST_BACKEND=avx512
  "$emulate" "$hqc_kernels"
  "$emulate" "$hqc_answers" known_answers "${skip[@]}"
) &
prints 'X25519 on IFMA' 'chosen: avx512-ifma' -- \
  "$emulate" "$kex" x25519:: --skip graviola --skip intervals --skip generated --show-output
# With SHA-NI beside AVX-512, and without.
for processor in tigerlake corei7_skylake_x; do
  BOCHS_CPU=$processor prints 'back end: avx512' -- "$emulate" "$hashsig" --show-output
done
prints 'tiny_on_every_back_end ... ok' 'stored_signatures_on_every_back_end ... ok' -- \
  "$emulate" "$lula" on_every_back_end
wait $!
