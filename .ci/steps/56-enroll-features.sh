# The online CA's client must build, and stay light, without the service and PostgreSQL.
cargo clippy -p weftls-enroll --no-default-features --locked -- -D warnings

client=$(cargo tree -p weftls-enroll --no-default-features --edges normal --prefix none --locked)
if grep -E 'postgres|jsonwebtoken' <<<"$client"; then
  echo "the online CA's client pulls these in"
  exit 1
fi
