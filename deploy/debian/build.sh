#!/usr/bin/env bash
# Builds the Debian package, and prints its path.
#
#   deploy/debian/build.sh [FOLDER]
#
# FOLDER holds weftls and libweftls_openssl.so, and gets the package. Without it, this makes a release
# build first. If the folder is for another processor, set EMULATOR to a command that runs its programs.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
repository=$here/../..
built=${1:-}
if [ -z "$built" ]; then
  cd "$repository" # where Cargo finds .cargo/config.toml
  cargo build --release --locked -p weftls-cli -p weftls-openssl
  built=$(realpath "${CARGO_TARGET_DIR:-target}/release")
fi
read -ra emulator <<<"${EMULATOR:-}"
weftls() { "${emulator[@]}" "$built/weftls" "$@"; }

umask 022
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/root share=$scratch/root/usr/share
cp -r --no-preserve=mode "$here/root" "$root"
chmod 755 "$root"/DEBIAN/{postinst,prerm,postrm}
# It may come to hold a database's password.
chmod 600 "$root/etc/default/weftls-ca"
mkdir "$root/etc/weftls"
install -D "$built/weftls" "$root/usr/bin/weftls"
install -D -m 644 -t "$root/usr/lib/weftls" "$built/libweftls_openssl.so"
install -D -m 644 -t "$share/weftls" "$repository/deploy/prometheus/alerts.yml"
install -D -m 644 "$repository/LICENSE" "$share/doc/weftls/copyright"
gzip -9n <"$repository/CHANGELOG.md" >"$share/doc/weftls/changelog.gz"
weftls man --out "$share/man/man1"
gzip -9n "$share"/man/man1/*
weftls completions bash | install -D -m 644 /dev/stdin "$share/bash-completion/completions/weftls"
weftls completions zsh | install -D -m 644 /dev/stdin "$share/zsh/vendor-completions/_weftls"
weftls completions fish | install -D -m 644 /dev/stdin "$share/fish/vendor_completions.d/weftls.fish"
for unit in weftls weftls-ca; do cat "$here/hardening.conf" >>"$root/usr/lib/systemd/system/$unit.service"; done

version=$(weftls --version | cut -d' ' -f2)
glibc=$(readelf -V "$built"/{weftls,libweftls_openssl.so} | grep -o 'GLIBC_[0-9][0-9.]*' | sort -V | tail -n 1)
case $(LC_ALL=C readelf -h "$built/weftls") in
*X86-64*) architecture=amd64 ;;
*AArch64*) architecture=arm64 ;;
*) echo "$built/weftls is for neither amd64 nor arm64" >&2 && exit 1 ;;
esac
sed -i "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/; s/@GLIBC@/${glibc#GLIBC_}/
  s/@SIZE@/$(du -sk "$root" | cut -f1)/" "$root/DEBIAN/control"

package=$built/weftls_${version}_$architecture.deb
# Nobody sees half a package under that name.
dpkg-deb --root-owner-group --build "$root" "$package.$$" >&2
mv "$package.$$" "$package"
echo "$package"
