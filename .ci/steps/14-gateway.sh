# The small build, and the arm64 package under emulation, each as a gateway in a fleet of the release build.
source .ci/install.sh
debian binutils curl
aarch64
conda openssl-aarch64 --platform linux-aarch64 'openssl>=3.5'
cargo build --release
small_build
package=$(arm64_package)
repository=$PWD
weftls=$(realpath "${CARGO_TARGET_DIR:-target}/release/weftls")
small=$(realpath "${CARGO_TARGET_DIR:-target}/small/weftls")
scratch=$(mktemp -d)
trap '(($? == 0)) || tail -n 5 ./*.log; kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT
cd "$scratch"
source "$repository/.ci/gateway/fleet.sh"
start_fleet

echo "-- the small build"
bytes=$(stat -c %s "$small")
echo "$bytes bytes"
((bytes <= 8000000))
is_a_gateway small "$small"
fails '--features ca' "$small" ca init --dir other
prints 'left out' -- "$small" help ca
fails '--features tools' "$small" lula keygen --key other.key --pub other.pub
prints '--features http' -- sh -c '! "$@"' - "$small" client "${hub[@]}" --listen unix:http.sock --target "$hub_tcp" --protocol http
start idle "$small" client --ca "$ca" --identity small --listen unix:idle.sock --target "$hub_tcp" \
  --override-server-name hub
fetches idle.sock
resident=$(awk '$1 == "VmRSS:" { print $2 }' "/proc/$pid/status")
echo "$resident KiB resident"
((resident < 10 * 1024))
stop "$pid"

echo "-- the arm64 package"
prints 'Architecture: arm64' 'libc6 (>= 2.' libgcc-s1 -- dpkg-deb --field "$package" Architecture Depends
prints weftls-client.1.gz completions/weftls system/weftls.service -- dpkg-deb --contents "$package"
dpkg-deb --extract "$package" package
binary=$scratch/package/usr/bin/weftls module=$scratch/package/usr/lib/weftls/libweftls_openssl.so
for file in "$binary" "$module"; do
  prints AArch64 -- readelf --file-header "$file"
  # Those two packages have every library that it loads.
  readelf --dynamic "$file" | awk '/NEEDED|PATH/ && !/\[(libc|libm|libgcc_s|ld-linux-aarch64)\.so/ { print; exit 1 }'
done

# provides NAME EMULATOR...: an OpenSSL for Arm uses the provider, as a server and as a client.
provides() {
  local name=$1
  local -a openssl=("${@:2}" -E "OPENSSL_CONF=$scratch/$name.cnf" "$WEFTLS_TOOLS/openssl-aarch64/bin/openssl")
  local -a identity=(-cert "$name/tls.crt" -key "$name/tls.key" -CAfile "$name/ca.crt" -verify_return_error)
  "${@:2}" "$binary" openssl-config --module "$module" --never-cloned --looma-after 0 >"$name.cnf"

  "${openssl[@]}" s_server -accept 127.0.0.1:0 -www -Verify 1 "${identity[@]}" >"$name-openssl.log" 2>&1 &
  local server=$!
  eventually grep ^ACCEPT "$name-openssl.log"
  local -a probe=("$weftls" probe "$(sed -n 's/^ACCEPT //p' "$name-openssl.log")" "${hub[@]}" --override-server-name "$name")
  signs_with_looma "${probe[@]}"
  prints x25519_hqc1 -- "${probe[@]}" --groups x25519_hqc1
  kill "$server"

  printf 'GET /_metrics/prometheus HTTP/1.0\r\n\r\n' |
    prints 'TYPE weftls_handshakes' 'group: x25519_hqc1' -- \
      "${openssl[@]}" s_client -connect "$hub_tcp" -groups x25519_hqc1 -brief -ign_eof "${identity[@]}"
}

# extensions_in NAME: which of the extensions' instructions the emulator came across in those runs.
extensions_in() {
  cat "$1"-*.trace | awk '$3 ~ /^(aes|sha1|sha256)/ || $3 ~ /^pmull/ && /\.1q/ { print substr($3, 1, 3) }' | sort -u | xargs
}

aarch64-linux-gnu-gcc -shared -fPIC -Wall -Werror -o no_extensions.so "$repository/.ci/gateway/no_extensions.c"
for name in with without; do
  echo "-- Arm $name the cryptography extensions"
  emulator=(qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu -d in_asm -D "$scratch/$name-%d.trace")
  expected='aes pmu sha'
  [ $name = with ] || emulator+=(-E "LD_PRELOAD=$scratch/no_extensions.so") expected=
  is_a_gateway $name "${emulator[@]}" "$binary"
  used=$(extensions_in $name)
  echo "weftls used: ${used:-none}"
  [ "$used" = "$expected" ]
  rm ./*.trace
  provides $name "${emulator[@]}"
  used=$(extensions_in $name)
  echo "OpenSSL and the provider used: ${used:-none}"
  [ "$used" = "$expected" ]
done
