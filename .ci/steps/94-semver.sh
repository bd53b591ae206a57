# Every program that compiled against the last release still compiles.
source .ci/install.sh
git cat-file -e "$RELEASED_COMMIT" 2>/dev/null || lacking "the history back to $RELEASED_COMMIT"
target=$(realpath "${CARGO_TARGET_DIR:-target}")
semver_checker

# Left to itself the checker builds every dependency twice for each crate, so it is handed rustdoc's JSON.
mkdir -p "$target/semver"
cat >"$target/semver/rustdoc" <<'END'
#!/bin/sh
RUSTC_BOOTSTRAP=1 exec rustdoc -Z unstable-options --output-format json --cap-lints allow \
  --document-private-items --document-hidden-items "$@"
END
chmod +x "$target/semver/rustdoc"
describe() {
  RUSTDOC=$target/semver/rustdoc cargo doc --quiet --workspace --lib --no-deps --locked "$@"
}

before=$WEFTLS_TOOLS/api-$RELEASED_COMMIT-$(rustc --version | cut -d' ' -f2)
if [ ! -d "$before" ]; then
  sources=$(mktemp -d)
  trap 'rm -rf "$sources"' EXIT
  git archive "$RELEASED_COMMIT" | tar -x -C "$sources"
  # Both share one folder of built dependencies, where cargo tells our crates apart by version alone.
  [ "$(grep '^version' "$sources/Cargo.toml")" != "$(grep '^version' Cargo.toml)" ] ||
    { echo "the version is still that of the release; raise it" >&2; exit 1; }
  rm -rf "$target/doc"
  describe --manifest-path "$sources/Cargo.toml" --target-dir "$target"
  mv "$target/doc" "$before"
fi
describe

for released in "$before"/weftls*.json; do
  "$WEFTLS_SEMVER_CHECKER" semver-checks --release-type minor \
    --baseline-rustdoc "$released" --current-rustdoc "$target/doc/${released##*/}"
done
