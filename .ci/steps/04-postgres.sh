# The online CA's suite again, on a PostgreSQL that lives as long as this step.
source .ci/install.sh
compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || debian postgresql
bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)
debian openssl
released

data=$(mktemp -d)
port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
echo secret >"$data/password"
key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc)
openssl req -x509 "${key[@]}" -subj /CN=root -keyout "$data/root.key" -out "$data/root.crt" 2>/dev/null
openssl req -x509 "${key[@]}" -subj /CN=postgres -keyout "$data/tls.key" -out "$data/tls.crt" \
  -CA "$data/root.crt" -CAkey "$data/root.key" \
  -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1 2>/dev/null

# PostgreSQL refuses to run as root.
as_owner=()
if [ "$(id -u)" = 0 ]; then
  chown -R nobody "$data"
  as_owner=(runuser -u nobody --)
fi
postgres() { (cd "$data" && "${as_owner[@]}" "$bin/$1" "${@:2}" >/dev/null); }
trap 'postgres pg_ctl -D db -m immediate stop || true; rm -rf "$data"' EXIT
postgres initdb -D db -U weftls -A scram-sha-256 --pwfile password --no-sync
postgres pg_ctl -D db -l log -w start -o "-p $port -h 127.0.0.1 -k $data -c max_connections=300 \
  -c ssl=on -c ssl_cert_file=$data/tls.crt -c ssl_key_file=$data/tls.key"

export WEFTLS_PSQL=$bin/psql WEFTLS_POSTGRES_CACERT=$data/root.crt
export WEFTLS_POSTGRES=postgres://weftls:secret@127.0.0.1:$port/weftls
"$WEFTLS_PSQL" -q "${WEFTLS_POSTGRES%/*}/postgres" -c 'CREATE DATABASE weftls'
cargo test --workspace --test ca --test proxy -- --ignored in_postgresql
