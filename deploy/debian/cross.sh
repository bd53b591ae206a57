#!/usr/bin/env bash
# Builds the Debian package for arm64 on another processor, and prints its path.
#
#   deploy/debian/cross.sh [PROFILE]
#
# It needs Rust's target aarch64-unknown-linux-gnu, and Debian's gcc-aarch64-linux-gnu,
# libc6-dev-arm64-cross and qemu-user. The binary and the provider are left beside the package.
set -euo pipefail
cd "$(dirname "$0")/../.."
profile=${1:-release}
target=aarch64-unknown-linux-gnu

CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc cargo build --profile "$profile" --locked \
  --target $target -p weftls-cli -p weftls-openssl
[ "$profile" = dev ] && folder=debug || folder=$profile
EMULATOR='qemu-aarch64 -L /usr/aarch64-linux-gnu' \
  deploy/debian/build.sh "$(realpath "${CARGO_TARGET_DIR:-target}/$target/$folder")"
