# What deploy/ builds: the Debian package, the image, the alerts, and the charts on a real API server.
source .ci/install.sh
[ "$(id -u)" = 0 ] || lacking "root, to run pods as other users in a network of their own"
debian binutils bubblewrap buildah ca-certificates iproute2 python3 systemd
peers
kubernetes
conda packaging kubernetes-helm kubernetes-client=1.34
# Builds the binary and the provider as the tests do, which is free after 02-test.
cargo test --quiet --workspace --test ca --test programs --no-run
repository=$PWD
debug=$(realpath "${CARGO_TARGET_DIR:-target}/debug")
export PATH=$WEFTLS_TOOLS/packaging/bin:$WEFTLS_KUBERNETES:$PATH:$WEFTLS_PEERS
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
cd "$scratch"

echo "-- the Debian package"
mkdir built
ln -s "$debug/weftls" "$debug/deps/libweftls_openssl.so" built
package=$(DPKG_DEB_COMPRESSOR_TYPE=none "$repository/deploy/debian/build.sh" built)
dpkg-deb --extract "$package" package
prints weftls-ca-serve.1.gz completions/weftls vendor-completions/_weftls lib/weftls/libweftls_openssl.so \
  -- dpkg-deb --contents "$package"
package/usr/bin/weftls --version
systemd-sysusers --root "$scratch/package"
for unit in package/usr/lib/systemd/system/*.service; do
  grep "^$(sed -n 's/^User=//p' "$unit"):" package/etc/passwd
  sed -i "s|/usr/bin/weftls|$scratch/package&|" "$unit"
  complaints=$(systemd-analyze verify --man=no "$unit" 2>&1 | grep weftls || true)
  [ -z "$complaints" ] || { echo "$complaints"; exit 1; }
  # The threshold is in tenths, on a scale from 0 for safe to 10 for exposed.
  systemd-analyze security --offline=yes --threshold=25 "$unit" | tail -n 1
done

echo "-- the alerts"
# Installing the package that has promtool would start a server.
if [ ! -x "$WEFTLS_TOOLS/prometheus/usr/bin/promtool" ]; then
  apt-get download -qq prometheus
  dpkg-deb --extract prometheus_*.deb "$WEFTLS_TOOLS/prometheus"
fi
"$WEFTLS_TOOLS/prometheus/usr/bin/promtool" test rules "$repository/.ci/packages/alerts.yml"

echo "-- the image"
export CONTAINERS_STORAGE_CONF=$scratch/storage.conf
printf '[storage]\ndriver = "vfs"\ngraphroot = "%s"\nrunroot = "%s"\n' "$scratch"/{graph,run} >storage.conf
"$repository/deploy/image/build.sh" weftls "$debug/weftls"
prints 65532:65532 -- buildah inspect --type image --format '{{.OCIv1.Config.User}}' weftls
cp -a "$(buildah mount "$(buildah from --pull=never weftls)")" image
[ "$(find image -path '*bin/*' -not -type d)" = image/usr/bin/weftls ]

# With a process namespace too, nothing outlives the script.
HOME=$scratch unshare --net --pid --fork --mount-proc sh -c 'ip link set lo up && exec "$@"' - \
  python3 -B -u "$repository/.ci/packages/charts.py" "$repository/deploy" || { tail -n 15 ./*.log; exit 1; }
