# The newcomer's first command, and every example against a real peer. Later steps use the binary.
cargo run --release -- demo

weftls=$PWD/target/release/weftls
examples=$PWD/target/debug/examples
scratch=$(mktemp -d)
declare -a started=()
trap 'kill "${started[@]}" 2>/dev/null; rm -rf "$scratch"' EXIT

# serve COMMAND...: starts a server on port 0 and sets $address to where it listens.
serve() {
  local log=$scratch/server-${#started[@]}.log
  timeout 120 "$@" >"$log" 2>&1 &
  started+=($!)
  for _ in $(seq 300); do
    address=$(grep -oE '127\.0\.0\.1:[1-9][0-9]{3,}' "$log" | head -n 1) && return
    sleep 0.1
  done
  cat "$log"
  return 1
}

# expect TEXT EXAMPLE ARGUMENT...
expect() {
  local output
  output=$(timeout 60 "$examples/$2" "${@:3}")
  grep -F "$1" <<<"$output" || { echo "$2 printed: $output"; return 1; }
}

cd "$scratch"
"$weftls" ca init --dir ca
"$weftls" ca issue --dir ca --name localhost --out service
cd service

serve "$examples/axum_server" 127.0.0.1:0
expect 'hello localhost, you signed with looma' hyper_client "https://localhost:${address#*:}/"
expect 'hello localhost, you signed with looma' blocking_client "$address"
expect 'the server signed with looma' only_looma "$address"
expect 'called by CN=localhost' tonic_health
expect 'status Serving' tonic_health
expect 'localhost said: hello' quinn_echo

serve "$weftls" server --listen 127.0.0.1:0 --target 127.0.0.1:1 --allow-all --groups x25519_hqc1 \
  --cert tls.crt --key tls.key --cacert ca.crt
expect 'x25519_hqc1' only_hqc "$address"

"$weftls" ca token --dir ../ca --name localhost >token
serve "$weftls" ca serve --dir ../ca --listen 127.0.0.1:0 --ip 127.0.0.1
serve "$examples/enrolled_server" "$address" token 127.0.0.1:0
expect 'hello from the fleet' blocking_client "$address"
