# Valgrind reports any branch or address that depends on a secret of the hash kernels or of LULA.
# It has neither SHA-NI nor AVX-512, so it sees the other two back ends.
source .ci/install.sh
debian valgrind
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER='valgrind -q --error-exitcode=9'

# passes PACKAGE TEST: fails too if there is no such test.
passes() {
  cargo test -q -p "$1" --lib -- --exact "tests::secrets::$2" | grep ' 1 passed'
}

passes weftls-hashsig steer_nothing
for backend in portable avx2; do
  WEFTLS_BACKEND=$backend passes weftls-lula steer_nothing
done

status=0
passes weftls-lula control_compares_a_key_with_its_seed >/dev/null 2>&1 || status=$?
[ "$status" = 9 ] || { echo "Valgrind missed a deliberate branch on a secret" >&2; exit 1; }
