# What only shows over many handshakes.
source .ci/install.sh
target=${CARGO_TARGET_DIR:-target}
weftls=$target/release/weftls

echo "-- Instruction counts"
# After a change that should move them, or a new compiler:
#   cargo run --release -- bench instructions >.ci/instructions.txt
debian valgrind
"$weftls" bench instructions --against .ci/instructions.txt

echo "-- No one-time key repeats amid kills, reloads, restarts and renewals"
peers
cargo build --release -p weftls-openssl
"$target/debug/examples/load" --weftls "$weftls" soak \
  --module "$target/release/libweftls_openssl.so" --count 20000 --rounds 48 --valid-for 30s

echo "-- In a fleet's week, no request fails but those of the host that is revoked"
# The default day keeps two cores busy. With a longer one, the machine's speed does not decide the result.
"$weftls" bench week --day 20

echo "-- More hosts wait at the CA than it admits strangers, and each is told"
"$weftls" bench waiting --hosts 1500
