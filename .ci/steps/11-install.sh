# The binary installs from a git URL, and from the packages that would be published.
source .ci/install.sh
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# works ROOT: the binary installed there makes a certificate and verifies it.
works() (
  cd "$1"
  bin/weftls ca init --dir ca
  bin/weftls ca issue --dir ca --name orders --out orders
  bin/weftls verify orders/tls.crt --cacert orders/ca.crt
)

install_unoptimised "$scratch/git" --git "file://$PWD" --rev "$(git rev-parse HEAD)" weftls-cli
works "$scratch/git"

# Nothing is published yet, so the unpacked packages stand in for the registry.
cargo package --quiet --workspace --exclude weftls-examples --no-verify --allow-dirty --target-dir "$scratch"
mkdir "$scratch/unpacked"
{
  # A package has no profiles. The workspace's keep the dependencies as they were just built.
  sed -n '/^\[profile/,$p' Cargo.toml
  echo '[patch.crates-io]'
  for package in "$scratch"/package/*.crate; do
    tar -xzf "$package" -C "$scratch/unpacked"
    name=$(basename "$package" .crate)
    [[ $name = weftls-cli-* ]] || echo "${name%-*}.path = '$scratch/unpacked/$name'"
  done
} >"$scratch/config.toml"
cli=$(echo "$scratch"/unpacked/weftls-cli-*)
cargo update --quiet --manifest-path "$cli/Cargo.toml" --config "$scratch/config.toml" --workspace
install_unoptimised "$scratch/packaged" --path "$cli" --config "$scratch/config.toml"
works "$scratch/packaged"
