#!/usr/bin/env bash
# Builds the container image with buildah, and needs no registry for that.
#
#   deploy/image/build.sh NAME [BINARY]
#
# Without BINARY it makes a release build first. The image gets this machine's C library, which has to
# be glibc 2.34 or later, because an older one needs further files to look names up.
set -euo pipefail
name=${1:?usage: $0 NAME [BINARY]}
here=$(realpath "$(dirname "$0")")
binary=${2:-}
if [ -z "$binary" ]; then
  cd "$here/../.." # where Cargo finds .cargo/config.toml
  cargo build --release --locked
  binary=${CARGO_TARGET_DIR:-target}/release/weftls
fi

umask 022
context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
install -D "$binary" "$context/root/usr/bin/weftls"
libraries=$(ldd "$binary" | grep -o '/[^ ]*')
for library in $libraries; do install -D "$library" "$context/root$library"; done
# For a PostgreSQL or Valkey server whose certificate is from a public CA.
roots=/etc/ssl/certs/ca-certificates.crt
install -D -m 644 "${SSL_CERT_FILE:-$roots}" "$context/root$roots"

buildah build --quiet --file "$here/Containerfile" --tag "$name" \
  --label "org.opencontainers.image.version=$("$binary" --version | cut -d' ' -f2)" "$context"
