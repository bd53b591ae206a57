# The Q40 known answer from its seed, on the back ends that this CPU would not choose.
for backend in portable avx2 sha-ni; do
  WEFTLS_BACKEND=$backend cargo test -q -p weftls-lula --lib -- --exact tests::vectors::q40 | grep ' 1 passed'
done

# The AVX-512 kernel on emulated CPUs, with SHA-NI beside it and without. The emulator has no
# operating system, so it needs a static program, and tests that use no files.
source .ci/install.sh
debian bochs bochs-term bochsbios vgabios gcc binutils python3
shared tools/avx512-runner/run.py
runner=../shared/tools/avx512-runner/run.py

# static_tests PACKAGE: prints the path of its unit tests. Only that last link differs from usual.
static_tests() {
  cargo rustc -q -p "$1" --lib --profile test --message-format json -- -C target-feature=+crt-static |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

# emulate CPU EXPECTED PROGRAM ARGUMENT...: the tests pass, and print a line that matches EXPECTED.
emulate() {
  local output
  output=$(BOCHS_CPU=$1 "$runner" "${@:3}") && grep "$2" <<<"$output" && return
  echo "$output" >&2
  return 1
}

hashsig=$(static_tests weftls-hashsig)
emulate tigerlake 'back end: avx512' "$hashsig" --show-output &
emulate corei7_skylake_x 'back end: avx512' "$hashsig" --show-output
wait $!
emulate tigerlake ' 2 passed' "$(static_tests weftls-lula)" on_every_back_end
