# HQC's AVX-512 and GFNI kernels, on an emulated Tiger Lake.
source .ci/install.sh
debian bochs bochs-term bochsbios vgabios binutils gcc python3
shared tools/avx512-runner/run.py
runner=$PWD/../shared/tools/avx512-runner/run.py

# The tests fail if they find no such back end.
export WEFTLS_TEST_BACKEND=avx512

# static_test TARGET...: builds one test program with no shared libraries, and prints its path.
static_test() {
  cargo rustc -p weftls-hqc "$@" --profile bench --message-format json-render-diagnostics \
    -- -C target-feature=+crt-static | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}
kernels=$(static_test --lib)
answers=$(static_test --test hqc)

"$runner" "$kernels" &
# The whole response files take minutes here, so they are regenerated only on request.
[ -n "${WEFTLS_THOROUGH:-}" ] && skip=() || skip=(--skip response_files)
"$runner" "$answers" known_answers "${skip[@]}"
wait $!
