# Runs what docs/deployment.md prints, in a scratch folder and on unix sockets.
source .ci/install.sh
debian curl systemd
page=$PWD/docs/deployment.md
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
  sed -E "s|/usr/local/bin|$bin|; s#(/etc/weftls/orders|/tls)/#$scratch/orders/#
    s#(http://(127.0.0.1)?:6060|127.0.0.1:8080)#unix:status.sock#g; s|:8443|unix:tls.sock|"
}

# serves FOLDER COMMAND...: the command listens on tls.sock, admits that identity, and stops cleanly.
serves() {
  local who=$1
  shift
  rm -f tls.sock
  "$@" &
  local pid=$! outcome=0
  timeout 30 sh -c 'until [ -S tls.sock ]; do sleep 0.1; done' &&
    weftls probe unix:tls.sock --override-server-name orders \
      --cert "$who/tls.crt" --key "$who/tls.key" --cacert "$who/ca.crt" || outcome=1
  kill "$pid"
  wait "$pid"
  return "$outcome"
}

echo "-- the systemd units"
blocks ini | localise | awk '/^# \/etc/ { sub(".*/", ""); unit = $0; next } { print >unit }'
complaints=$(systemd-analyze verify ./weftls-orders.{socket,service} 2>&1 | grep weftls || true)
[ -z "$complaints" ] || { echo "$complaints"; exit 1; }
mapfile -t environment < <(sed -n 's/^Environment=/--setenv=/p' weftls-orders.service)
read -ra command < <(sed -z 's/\\\n//g' weftls-orders.service | sed -n 's/^ExecStart=//p')
serves billing systemd-socket-activate -l "$scratch/tls.sock" --fdname=tls "${environment[@]}" "${command[@]}"

echo "-- the sidecar"
mapfile -t arguments < <(blocks yaml | sed -n '/args:/,/ports:/s/^ *- //p' | localise)
weftls ca issue --dir new-ca --name caller --uri spiffe://shop/ns/prod/sa/billing --out caller
serves caller weftls "${arguments[@]}"
