# No branch, address or division in the optimised code depends on a secret, and no secret stays behind.
# Valgrind has neither SHA-NI nor AVX-512, so it sees the other back ends.
source .ci/install.sh
debian valgrind binutils
target=${CARGO_TARGET_DIR:-target}
memcheck=(valgrind --quiet --error-exitcode=9)

# caught COMMAND...: Valgrind has to report this deliberate leak.
caught() {
  local -i status=0
  "$@" >/dev/null 2>&1 || status=$?
  ((status == 9)) || { echo "Valgrind missed a deliberate leak in: $*" >&2; return 1; }
}

# tainted PACKAGE-OPTION...: a package's unit tests, under Valgrind.
tainted() {
  CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER="${memcheck[*]}" cargo test --lib "$@"
}

# check_ladder PROGRAM: the ladder has one loop, no other jump and no call. Only vector
# instructions read memory, and none writes to a general register or to the flags. So no secret can
# reach a branch or an address.
check_ladder() {
  objdump --disassemble --demangle --no-show-raw-insn -M intel "$1" | awk '
    /^[0-9a-f]+ </ { inside = /x25519::ifma::compiled_ladder/; next }
    !inside || NF < 2 { next }
    $2 ~ /^vpmadd52/ { products++ }
    $2 ~ /^j/ { jumps++; next }
    $2 ~ /^(ret|int3|vzeroall|vzeroupper)$/ || /nop|xchg +ax,ax/ { next }
    $2 ~ /^(mov|add|sub|inc|dec|cmp|and|xor|lea|push|pop)$/ && ($2 == "lea" || !/\[/) { next }
    $2 ~ /^v(mov(dq[au](32|64)?|[au]ps)|p(add|sub|sll|srl|erm|broadcast)q|pmadd52[lh]uq|p(and|x?or)[dq]?|p(shuf|blend)d|xorps)$/ { next }
    { print "not allowed in the ladder:" $0; bad = 1 }
    END { print products " products, " jumps " jump"; exit bad || jumps != 1 || products < 150 }'
}

echo "-- HQC"
cargo build --release -p weftls-hqc --example constant_time
hqc=$target/release/examples/constant_time
check_hqc=("${memcheck[@]}" --suppressions=crates/hqc/examples/constant_time.supp "$hqc")
report=$("${check_hqc[@]}")
grep -x 'checked avx2' <<<"$report"
grep -x 'checked portable' <<<"$report"
caught "${check_hqc[@]}" leak
# Memcheck says nothing of divisions, so the crate may hold none at all, in any back end.
objdump --disassemble --demangle --no-show-raw-insn "$hqc" | awk '
  /^[0-9a-f]+ </ { name = $0; ours = /weftls_hqc/; functions += ours }
  ours && ($2 ~ /^v?i?div/ || /__u?(div|mod)ti3/) { print "division in " name; found = 1 }
  END { exit found || !functions }'

echo "-- X25519 and the key exchange"
check_ladder "$target/release/weftls"
# Naming the binary's package too keeps the features, and so the dependencies, as they have been built.
kex=(--release -p weftls-kex -p weftls-cli)
# Valgrind cannot run the ladder, but it can run the code on either side.
passes x25519::tests::secrets::steer_nothing_before_or_after_the_ladder tainted "${kex[@]}" --
caught tainted "${kex[@]}" -- x25519::tests::secrets::control_branches_on_a_bit_of_the_scalar
# What the optimiser leaves on the stack is only seen in its own output.
for name in a_core_dump_holds_no_key_that_may_be_prepared graviola_leaves_nothing_on_the_stack \
  a_new_key_leaves_no_copy_on_the_stack; do
  passes "$name" cargo test --lib "${kex[@]}" --
done

echo "-- The hash kernels, LULA and Looma"
passes tests::secrets::steer_nothing tainted -p weftls-hashsig --
cargo build -p weftls-looma --example looma_constant_time
looma=("${memcheck[@]}" "$target/debug/examples/looma_constant_time")
for backend in portable avx2; do
  WEFTLS_BACKEND=$backend passes tests::secrets::steer_nothing tainted -p weftls-lula --
  WEFTLS_BACKEND=$backend "${looma[@]}"
done
caught tainted -p weftls-lula -- tests::secrets::control_compares_a_key_with_its_seed
caught "${looma[@]}" control
