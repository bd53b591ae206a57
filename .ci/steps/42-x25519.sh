# Our X25519 as the optimiser leaves it: its machine code, under Valgrind, and on an emulated Tiger Lake.
source .ci/install.sh
debian bochs bochs-term bochsbios vgabios binutils gcc python3 valgrind

# check_machine_code PROGRAM: the ladder has one loop, no other jump and no call. Only vector
# instructions read memory, and none writes to a general register or to the flags. So no secret can
# reach a branch or an address.
check_machine_code() {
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

check_machine_code "${CARGO_TARGET_DIR:-target}/release/weftls"

# Valgrind cannot run the ladder, but it can run the code on either side. The packages are those of
# 35-release, which has built this program.
memcheck() {
  CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER='valgrind -q --error-exitcode=9' \
    cargo test -q --release -p weftls-kex -p weftls-cli --lib -- --exact "x25519::tests::secrets::$1"
}
memcheck steer_nothing_before_or_after_the_ladder | grep ' 1 passed'
status=0
memcheck control_branches_on_a_bit_of_the_scalar >/dev/null 2>&1 || status=$?
[ "$status" = 9 ] || { echo "Valgrind missed a deliberate branch on a secret" >&2; exit 1; }

# The emulator has no operating system, so it needs a static program.
shared tools/avx512-runner/run.py
tests=$(cargo rustc -p weftls-kex --lib --profile bench --message-format json-render-diagnostics \
  -- -C target-feature=+crt-static | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
output=$(../shared/tools/avx512-runner/run.py "$tests" x25519:: --skip graviola --skip intervals --show-output) ||
  { echo "$output" >&2; exit 1; }
grep '^test result' <<<"$output"
for expected in 'X25519 on IFMA' 'chosen: avx512-ifma'; do
  grep -qF "$expected" <<<"$output" || { echo "no test reported: $expected" >&2; exit 1; }
done
