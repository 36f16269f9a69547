#!/usr/bin/env bash
# Builds the image's three binaries, and gathers their licences, into a directory. Linux only.
set -euo pipefail

usage="usage: deploy/binaries.sh dev|dist DIR"
profile=${1:?$usage}
out=$(realpath -m "${2:?$usage}")
cd "$(dirname "${BASH_SOURCE[0]}")/.."
built=${CARGO_TARGET_DIR:-target}/${profile/#dev/debug}

# A debug build shares what the tests have compiled. Any other gets none of the features that only tests need.
packages=(--package mcplane --package mcplane-operator)
[[ $profile != dev ]] || packages=(--workspace)
cargo build --locked --profile "$profile" "${packages[@]}" --bin mcplane --bin mcplane-operator
install -D --strip --target-directory "$out" "$built"/mcplane{,-operator}
deploy/sidecar.sh "$profile" "$out"
cp LICENSE "$out/"
deploy/notices.sh >"$out/THIRD-PARTY-LICENSES"
