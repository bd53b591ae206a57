# A fleet of the release build, and what a gateway has to do in it. Source this file in an empty
# folder, with $weftls set to that build.

# The emulator hides the signs of a restored machine, and the checks expect one-time keys.
export WEFTLS_NEVER_CLONED=1
groups=X25519MLKEM768,x25519_hqc1

# eventually COMMAND...: repeats it until it succeeds, for a minute at most.
eventually() {
  local -i deadline=$((SECONDS + 60))
  until "$@" >attempt.out 2>&1; do
    ((SECONDS < deadline)) || { cat attempt.out >&2 && return 1; }
    sleep 0.1
  done
}

# start NAME COMMAND...: starts a server, and sets $pid and the $address where it listens.
start() {
  "${@:2}" >"$1.log" 2>&1 &
  pid=$!
  eventually grep 'listening' "$1.log"
  address=$(sed -n 's/.*listening.* listen="\([^"]*\)".*/\1/p' "$1.log" | sed -n 1p)
}

# stop PID: the process is still running, and ends cleanly.
stop() { kill "$1" && wait "$1"; }

# fetches SOCKET: a request through this socket reaches a status page, which stands in for a service.
fetches() {
  prints weftls_handshakes_total -- curl -fsS -m 60 --unix-socket "$1" http://localhost/_metrics/prometheus >/dev/null
}

# signs_with_looma PROBE...: the server does so once there is demand.
signs_with_looma() { eventually prints looma -- sh -c '"$@" | grep ^peer_auth' - "$@"; }

start_fleet() {
  "$weftls" ca init --dir ca
  "$weftls" ca issue --dir ca --name hub --out hub
  hub=(--cert hub/tls.crt --key hub/tls.key --cacert hub/ca.crt)
  start ca "$weftls" ca serve --dir ca --listen 127.0.0.1:0 --ip 127.0.0.1
  ca=$address
  local -a server=("$weftls" server "${hub[@]}" --listen 127.0.0.1:0 --groups "$groups" --allow-all --target unix:hub.sock)
  start hub-tcp "${server[@]}" --status unix:hub.sock
  hub_tcp=$address
  start hub-quic "${server[@]}" --quic
  hub_quic=$address

  "$weftls" lula keygen --key release.key --pub release.pub
  echo firmware >firmware
  echo forgery >forgery
  "$weftls" lula sign --key release.key --in firmware --out firmware.sig
}

# is_a_gateway NAME COMMAND...: that build of weftls enrols under this name, serves, calls and verifies.
is_a_gateway() {
  local name=$1 server first
  local -a gateway=("${@:2}") enrolled=(--ca "$ca" --identity "$1")

  "$weftls" ca token --dir ca --name "$name" >token
  "${gateway[@]}" enroll "${enrolled[@]}" --token-file token
  first=$(<"$name/tls.crt")
  "${gateway[@]}" enroll "${enrolled[@]}" --force
  [ "$first" != "$(<"$name/tls.crt")" ]

  start "$name-server" "${gateway[@]}" server "${enrolled[@]}" --listen 127.0.0.1:0 --groups "$groups" \
    --allow-cn hub --target unix:hub.sock
  server=$pid
  local -a caller=("${hub[@]}" --override-server-name "$name")
  signs_with_looma "$weftls" probe "$address" "${caller[@]}"
  prints x25519_hqc1 -- "$weftls" probe "$address" "${caller[@]}" --groups x25519_hqc1
  start "$name-caller" "$weftls" client "${caller[@]}" --listen unix:caller.sock --target "$address"
  fetches caller.sock
  stop "$pid"
  stop "$server"

  cat >routes.toml <<EOF
ca = "$ca"
identity = "$name"
override-server-name = "hub"
client.tcp = { listen = "unix:tcp.sock", target = "$hub_tcp" }
client.quic = { listen = "unix:quic.sock", target = "$hub_quic", quic = true }
EOF
  start "$name-routes" "${gateway[@]}" run --config routes.toml
  for route in tcp quic; do
    eventually test -S $route.sock
    fetches $route.sock
  done
  stop "$pid"
  signs_with_looma "${gateway[@]}" probe "$hub_tcp" --override-server-name hub \
    --cert "$name/tls.crt" --key "$name/tls.key" --cacert "$name/ca.crt"

  "${gateway[@]}" lula verify --pub release.pub --in firmware --sig firmware.sig
  fails 'does not match' "${gateway[@]}" lula verify --pub release.pub --in forgery --sig firmware.sig
}

# fails TEXT COMMAND...: the command exits with 1, and its output has the text.
fails() { prints "$1" -- sh -c '"$@"; [ $? = 1 ]' - "${@:2}"; }
