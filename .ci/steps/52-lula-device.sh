# LULA's C verifier on an emulated Cortex-M, with its size and stack.
source .ci/install.sh
debian gcc-arm-none-eabi qemu-system-arm
cargo test --workspace --test device -- --ignored --show-output | grep 'bytes of code'
