# What CI's steps share: installers, and checks of a command's output. Source this file.

# Where programs are kept between runs. Root runs some as another user, who cannot enter its home.
[ "$(id -u)" != 0 ] || WEFTLS_TOOLS=${WEFTLS_TOOLS:-/var/cache/weftls-ci}
WEFTLS_TOOLS=${WEFTLS_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/weftls-ci}

# The last release, which today's flags, wire formats and files must still agree with.
RELEASED_COMMIT=3ea409c

# lacking WHAT: ends this step. Outside CI, .ci/run lists it as left out and carries on.
lacking() {
  echo "$0 needs $1" >&2
  [ "${CI:-}" = true ] || echo "$0: it needs $1" >>"${WEFTLS_LEFT_OUT:-/dev/null}"
  exit 1
}

# shared PATH: makes sure of a file in the folder of test material beside the repository.
shared() {
  [ -e "../shared/$1" ] || lacking "../shared/$1"
}

# prints TEXT... -- COMMAND...: the command succeeds, and its output has each text.
prints() {
  local -a texts=()
  local output text
  while [ "$1" != -- ]; do texts+=("$1") && shift; done
  output=$("${@:2}" 2>&1) || { echo "$output" >&2; return 1; }
  for text in "${texts[@]}"; do
    grep -F -- "$text" <<<"$output" || { printf '%s\nmissing: %s\n' "$output" "$text" >&2; return 1; }
  done
}

# passes TEST COMMAND...: runs one test by name. A test that is gone or renamed fails.
passes() {
  prints "$1 ... ok" -- "${@:2}" "$1"
}

# debian PACKAGE...: installs whichever are missing.
debian() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  local -a as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo -n)
  "${as_root[@]}" apt-get --version >/dev/null 2>&1 || lacking "root and apt, to install $*"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# conda NAME [OPTION...] SPEC...: makes sure that $WEFTLS_TOOLS/NAME holds these conda-forge packages.
conda() {
  local prefix=$WEFTLS_TOOLS/$1
  shift
  [ "$(cat "$prefix/.specs" 2>/dev/null)" = "$*" ] && return
  command -v micromamba >/dev/null || lacking "micromamba, to install $*"
  rm -rf "$prefix"
  micromamba create -y -q -p "$prefix" -c conda-forge "$@"
  echo "$*" >"$prefix/.specs"
}

# peers: the programs that most interoperability tests talk to. Sets WEFTLS_PEERS.
peers() {
  conda peers 'openssl>=3.6,<4' curl nginx valkey-server postgresql python grpcio nodejs mosquitto
  export WEFTLS_PEERS=$WEFTLS_TOOLS/peers/bin
}

# golang: the first Go with ML-DSA, unpacked from Debian 13's backports. Sets WEFTLS_GO.
golang() {
  local folder=$WEFTLS_TOOLS/go-1.27 mirror
  export WEFTLS_GO=$folder/usr/lib/go-1.27/bin/go
  [ -x "$WEFTLS_GO" ] && return
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 2>/dev/null | sed -n 1p) || true
  [ -n "$mirror" ] || lacking "a Debian mirror, for Go"
  mkdir -p "$folder/lists/partial"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie-backports main" >"$folder/sources"
  # With lists of its own, so that the system's stay as they are.
  local -a apt=(apt-get -qq -o "Dir::Etc::SourceList=$folder/sources" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder/cache")
  "${apt[@]}" update
  (cd "$folder" && "${apt[@]}" download golang-1.27-{src,go} && dpkg -x ./*-src_*.deb . && dpkg -x ./*-go_*.deb . && rm ./*.deb)
}

# guests: QEMU, what runs inside it, and two of Debian 12's kernels, unpacked. Sets WEFTLS_KERNELS.
guests() {
  debian qemu-system-x86 busybox-static criu binutils
  export WEFTLS_KERNELS=$WEFTLS_TOOLS/kernels
  kernel without-driver linux-image-cloud-amd64
  kernel with-driver linux-image-6.12-cloud-amd64
}

# kernel NAME METAPACKAGE: unpacks the kernel that the metapackage stands for, and installs nothing.
kernel() {
  local folder=$WEFTLS_KERNELS/$1 package
  [ -d "$folder" ] && return
  package=$(apt-cache depends "$2" 2>/dev/null | awk '$1 == "Depends:" { print $2; exit }') || true
  [ -n "$package" ] || lacking "Debian's $2"
  rm -rf "$folder.part" && mkdir -p "$folder.part"
  (cd "$folder.part" && apt-get download -qq "$package" && dpkg -x ./*.deb . && rm ./*.deb)
  mv "$folder.part" "$folder"
}

# aarch64: compilers for that processor, and its emulator.
aarch64() {
  debian qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
  conda rust-aarch64 rust=1.94 rust-std-aarch64-unknown-linux-gnu=1.94
}

# for_aarch64 COMMAND...: runs the command with that Rust compiler. It would make the host's build
# scripts stale, so it has a folder of its own.
for_aarch64() {
  PATH=$WEFTLS_TOOLS/rust-aarch64/bin:$PATH CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/aarch64 "$@"
}

# arm64_package: prints its path. Only the cryptography is optimised, as in the tests.
arm64_package() {
  DPKG_DEB_COMPRESSOR_TYPE=none for_aarch64 deploy/debian/cross.sh dev
}

# small_build: the binary for gateways.
small_build() {
  cargo build --profile small --no-default-features --locked
}

# kubernetes: etcd and an API server. Sets WEFTLS_KUBERNETES.
kubernetes() {
  conda kubernetes etcd kubernetes-server=1.34
  export WEFTLS_KUBERNETES=$WEFTLS_TOOLS/kubernetes/bin
}

# install_unoptimised ROOT ARGUMENT...: `cargo install`, reusing the dependencies that the tests have built.
install_unoptimised() {
  # It would not read this configuration, and without it aws-lc and all that needs it are built again.
  cargo install --config .cargo/config.toml --quiet --debug --locked \
    --target-dir "${CARGO_TARGET_DIR:-target}" --root "$@"
}

# released: the last release's binary. Sets WEFTLS_RELEASED.
released() {
  local root=$WEFTLS_TOOLS/weftls-$RELEASED_COMMIT
  export WEFTLS_RELEASED=$root/bin/weftls
  [ -x "$WEFTLS_RELEASED" ] && return
  git cat-file -e "$RELEASED_COMMIT" 2>/dev/null || lacking "the history back to $RELEASED_COMMIT"
  install_unoptimised "$root" --git "file://$PWD" --rev "$(git rev-parse "$RELEASED_COMMIT")" weftls-cli
}
