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

# blocks LANGUAGE: the contents of the page's code blocks in that language.
blocks() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{/^\`\`\`/!p}" "$page"; }

echo "-- the migration"
{
  echo 'trap '\''kill $(jobs -p) 2>/dev/null || true'\'' EXIT'
  blocks sh
} >migration.sh
timeout 60 bash -euo pipefail migration.sh >migration.log 2>&1 || { cat migration.log; exit 1; }
grep -x 'weftls_classical_handshakes_total 1' migration.log
grep -x 'refused, as it should be' migration.log

# From here on, unix sockets and the migration's certificates stand in for ports and paths.
localise() {
  sed -E "s|/usr/local/bin|$bin|; s|/etc/weftls|$scratch|; s| /routes/| $scratch/|; s|\"/tls/|\"$scratch/orders/|
    s#(http://(127.0.0.1)?:6060|127.0.0.1:8080)#unix:status.sock#g
    s|\":8443|\"unix:tls.sock|; s|\"127.0.0.1:9001|\"unix:ledger.sock|
    s|ledger-([a-z0-9]+):8443|unix:ledger-\1.sock|g"
}

# serves FOLDER COMMAND...: the command listens on tls.sock, admits that identity, is ready by
# the page's own probe while ledger is down, and stops cleanly.
serves() {
  local who=$1
  shift
  rm -f tls.sock ledger.sock
  "$@" &
  local pid=$! outcome=0
  timeout 30 sh -c 'until [ -S tls.sock ] && [ -S ledger.sock ]; do sleep 0.1; done' &&
    weftls probe unix:tls.sock --override-server-name orders \
      --cert "$who/tls.crt" --key "$who/tls.key" --cacert "$who/ca.crt" &&
    curl -fsS --unix-socket status.sock "http://localhost$readiness" || outcome=1
  kill "$pid"
  wait "$pid"
  return "$outcome"
}
readiness=$(blocks yaml | sed -n 's/.*httpGet: {path: \([^,]*\),.*/\1/p')

echo "-- the systemd units"
{ blocks toml; blocks ini; } | awk '/^# \/etc/ { sub(".*/", ""); file = $0 ".in"; next } { print >file }'
for file in *.in; do localise <"$file" >"${file%.in}"; done
complaints=$(systemd-analyze verify ./weftls*.socket ./weftls.service 2>&1 | grep weftls || true)
[ -z "$complaints" ] || { echo "$complaints"; exit 1; }
read -ra command < <(sed -n 's/^ExecStart=//p' weftls.service)
read -ra check < <(sed -n 's/^ExecReload=//p' weftls.service)
"${check[@]}"
names=$(sed -n 's/^FileDescriptorName=//p' weftls-{orders,ledger}.socket | paste -sd:)
serves billing systemd-socket-activate -l "$scratch/tls.sock" -l "$scratch/ledger.sock" --fdname="$names" "${command[@]}"

echo "-- the sidecar"
blocks yaml | sed -n '/routes.toml: |/,/^---/s/^    //p' | localise >routes.toml
read -ra command < <(blocks yaml | sed -n 's/.*command: \[\(.*\)\]/\1/p' | tr -d , | localise)
weftls ca issue --dir new-ca --name caller --uri spiffe://shop/ns/prod/sa/billing --out caller
serves caller "${command[@]}"

echo "-- the QUIC tunnel"
python3 "$repository/.ci/quic_tunnel.py" "$bin/weftls"
