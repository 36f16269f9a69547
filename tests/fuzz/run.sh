#!/usr/bin/env bash
# Installs cargo-fuzz into the tests' cache and runs fuzz targets, one after another.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
# shellcheck source=tests/setup/common.sh
source ../setup/common.sh

CARGO_FUZZ_VERSION=0.13.2
TARGETS=(manifest lock import small json redact openapi clients addresses)
WORK=$CACHE/fuzz

usage() {
  cat <<EOF
usage: tests/fuzz/run.sh [TARGET]...    every target by default: ${TARGETS[*]}

  MCPLANE_FUZZ_SECONDS   how long each target runs (default: 600)

The corpus and the inputs that fail are kept in $WORK. To check one again:
  cargo run --package mcplane-fuzz --features targets --bin TARGET FILE
EOF
}

# Instrumented code would otherwise push the workspace's own out of its build directory.
export CARGO_TARGET_DIR=$WORK/target CARGO_BUILD_BUILD_DIR=$WORK/target PATH=$WORK/bin:$PATH

# Our crates forbid unsafe code, so there is no sanitizer, and the stable toolchain will do.
build() {
  cargo install --quiet --locked --debug --root "$WORK" --version "$CARGO_FUZZ_VERSION" cargo-fuzz
  cargo fuzz build --fuzz-dir . --dev --sanitizer none --features engine "$1"
  program=$WORK/target/$(rustc --print host-tuple)/debug/$1
}

# A file of seeds has a line of %% between two, and a dictionary has white space between its words. It spells a
# byte beyond ASCII as \xNN.
fuzz() {
  local target=$1 own=$WORK/$1
  mkdir -p "$own/corpus" "$own/failed"
  awk -v prefix="$own/corpus/seed-" '$0 == "%%" { count++; gap = ""; next }
    { printf "%s%s", gap, $0 > (prefix (count + 0)); gap = "\n" }' "seeds/$target.txt"
  tr -s ' ' '\n' <"dictionaries/$target.txt" | sed -E 's/["\]/\\&/g; s/\\\\x/\\x/g; s/.+/"&"/' >"$own/dictionary"
  "$program" -max_total_time="${MCPLANE_FUZZ_SECONDS:-600}" -max_len=2048 -len_control=20 -timeout=10 -print_final_stats=1 \
    -dict="$own/dictionary" -artifact_prefix="$own/failed/" "$own/corpus"
}

(($#)) || set -- "${TARGETS[@]}"
for target; do
  case $target in
    -h | --help) usage && exit ;;
    *) [[ " ${TARGETS[*]} " == *" $target "* ]] || { usage >&2 && die "unknown target '$target'"; } ;;
  esac
done
for target; do
  say "$target"
  build "$target"
  time fuzz "$target"
done
