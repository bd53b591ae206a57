# Runs what docs/guides/deployment.md prints, in a scratch folder and on unix sockets.
source .ci/install.sh
debian curl systemd
repository=$PWD
page=$PWD/docs/guides/deployment.md
bin=$(realpath "${CARGO_TARGET_DIR:-target}/release")
export PATH=$bin:$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# blocks HEADING LANGUAGE: the contents of that section's code blocks in that language.
blocks() { sed -n "/^## $1\$/,/^## /p" "$page" | sed -n "/^\`\`\`$2\$/,/^\`\`\`\$/{/^\`\`\`/!p}"; }

echo "-- the migration"
{
  echo 'trap '\''kill $(jobs -p) 2>/dev/null || true'\'' EXIT'
  blocks 'Moving a fleet' sh
} >migration.sh
timeout 60 bash -euo pipefail migration.sh >migration.log 2>&1 || { cat migration.log; exit 1; }
grep -x 'weftls_classical_handshakes_total 1' migration.log
grep -x 'refused, as it should be' migration.log

echo "-- the route file and its sockets, under the package's unit"
# Unix sockets and the migration's certificates stand in for ports and paths.
{ blocks systemd toml; blocks systemd ini; } | awk '/^# \/etc/ { sub(".*/", ""); file = $0; next } { print >file }'
cp "$repository/deploy/debian/root/usr/lib/systemd/system/weftls.service" .
sed -Ei "s|/usr/bin|$bin|; s|/etc/weftls|$scratch|; s#(http://127.0.0.1:6060|127.0.0.1:8080)#unix:status.sock#
  s|ledger-([0-9]):8443|unix:ledger-\1.sock|g" routes.toml weftls.service
complaints=$(systemd-analyze verify --man=no ./weftls*.socket ./weftls.service 2>&1 | grep weftls || true)
[ -z "$complaints" ] || { echo "$complaints"; exit 1; }
read -ra command < <(sed -n 's/^ExecStart=//p' weftls.service)
read -ra check < <(sed -n 's/^ExecReload=//p' weftls.service)
"${check[@]}"
names=$(sed -n 's/^FileDescriptorName=//p' weftls-{orders,ledger}.socket | paste -sd:)
systemd-socket-activate -l "$scratch/tls.sock" -l "$scratch/ledger.sock" --fdname="$names" "${command[@]}" &
proxy=$! outcome=0
# The server route is ready although ledger is down.
timeout 30 sh -c 'until [ -S tls.sock ] && [ -S ledger.sock ]; do sleep 0.1; done' &&
  weftls probe unix:tls.sock --override-server-name orders \
    --cert billing/tls.crt --key billing/tls.key --cacert billing/ca.crt &&
  curl -fsS --unix-socket status.sock http://localhost/_status/server/orders || outcome=1
kill "$proxy"
wait "$proxy"
[ "$outcome" = 0 ]
