cargo clippy -p weftls --no-default-features --locked -- -D warnings
RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps --locked

# The library must stay light for those who want nothing else.
library=$(cargo tree -p weftls --edges normal --prefix none --locked)
if grep -E '^(clap|redis|quinn|axum|tonic|hyper)[ _-]' <<<"$library"; then
  echo 'the library pulls these in by default'
  exit 1
fi
