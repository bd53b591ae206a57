# The client must build, and stay light, without the service.
cargo clippy -p weftls-keydist --no-default-features --locked -- -D warnings
cargo clippy -p weftls-keydist --no-default-features --features server --locked -- -D warnings

client=$(cargo tree -p weftls-keydist --no-default-features --edges normal --prefix none --locked)
if grep -E '^(redis|httpdate|h2|prometheus)[ _-]' <<<"$client"; then
  echo 'the KeyDist client pulls these in'
  exit 1
fi
