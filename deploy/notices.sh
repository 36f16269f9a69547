#!/usr/bin/env bash
# Prints the licences of the crates in the binaries, which those licences require beside every copy.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Our own crates are listed with their paths.
crates=$(cargo tree --locked --package=mcplane{,-operator,-sidecar} --edges normal,no-proc-macro --prefix none \
  --no-dedupe --format '{p} {l}' | grep -v -e ' (/' -e '^$' | sort -u)
while read -r name version licence; do
  printf '\n======== %s %s: %s\n' "$name" "$version" "$licence"
  sources=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${version#v}")
  find "${sources[0]}" -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) ! -name '*.rs' |
    sort | while read -r file; do echo && cat "$file"; done
done <<<"$crates"
