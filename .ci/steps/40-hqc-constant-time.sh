# No branch, address or division in HQC's release build depends on a secret.
source .ci/install.sh
debian valgrind binutils
cargo build --release -p weftls-hqc --example constant_time
program=${CARGO_TARGET_DIR:-target}/release/examples/constant_time
memcheck=(valgrind --quiet --error-exitcode=9 --suppressions=crates/hqc/examples/constant_time.supp)

report=$("${memcheck[@]}" "$program")
echo "$report"
grep -qx 'checked avx2' <<<"$report"
grep -qx 'checked portable' <<<"$report"

status=0
"${memcheck[@]}" "$program" leak 2>/dev/null || status=$?
[ "$status" = 9 ] || { echo "Valgrind missed a deliberate leak" >&2; exit 1; }

# Memcheck says nothing of divisions, so the crate may hold none at all, in any back end.
objdump --disassemble --demangle --no-show-raw-insn "$program" | awk '
  /^[0-9a-f]+ </ { name = $0; ours = /weftls_hqc/; functions += ours }
  ours && ($2 ~ /^v?i?div/ || /__u?(div|mod)ti3/) { print "division in " name; found = 1 }
  END { exit found || !functions }'
