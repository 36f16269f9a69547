# shellcheck shell=bash
# Sourced by the test and benchmark scripts.

CACHE=${MCPLANE_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mcplane}
mkdir -p "$CACHE"
CACHE=$(cd "$CACHE" && pwd)
export MCPLANE_TEST_CACHE=$CACHE

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# conda_install DIR ARGS...: replaces DIR with a new conda-forge environment.
conda_install() {
  local prefix=$1 conda
  shift
  conda=$(command -v micromamba || command -v mamba || command -v conda) ||
    die "micromamba is needed to install programs from conda-forge (mamba or conda will also do).
Install it with 'brew install micromamba', or as
https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html describes, and run this again."
  rm -rf "$prefix"
  "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
}
