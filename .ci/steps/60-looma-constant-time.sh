# Valgrind reports any branch or address that depends on a Looma secret, in the optimised code.
# It has neither SHA-NI nor AVX-512, so it sees the other two back ends.
source .ci/install.sh
debian valgrind
cargo build -p weftls-looma --example looma_constant_time
check=(valgrind -q --error-exitcode=9 "${CARGO_TARGET_DIR:-target}/debug/examples/looma_constant_time")

for backend in portable avx2; do
  WEFTLS_BACKEND=$backend "${check[@]}"
done

status=0
"${check[@]}" control >/dev/null 2>&1 || status=$?
[ "$status" = 9 ] || { echo "Valgrind missed a deliberate branch on a secret" >&2; exit 1; }
