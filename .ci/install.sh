# Installers for the programs that CI steps need. Source this file.

# Where conda-forge environments are kept between runs.
WEFTLS_TOOLS=${WEFTLS_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/weftls-ci}

# debian PACKAGE...: installs whichever are missing.
debian() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  local -a as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# conda NAME SPEC...: makes sure that $WEFTLS_TOOLS/NAME holds these conda-forge packages.
conda() {
  local prefix=$WEFTLS_TOOLS/$1
  shift
  [ "$(cat "$prefix/.specs" 2>/dev/null)" = "$*" ] && return
  rm -rf "$prefix"
  micromamba create -y -q -p "$prefix" -c conda-forge "$@"
  echo "$*" >"$prefix/.specs"
}
