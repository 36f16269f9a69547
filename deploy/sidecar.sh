#!/usr/bin/env bash
# Builds the sidecar into a directory, statically linked: it is copied into other people's images, which may have any
# C library or none. Linux only.
set -euo pipefail

usage="usage: deploy/sidecar.sh dev|dist DIR"
profile=${1:?$usage}
out=$(realpath -m "${2:?$usage}")
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cargo rustc --locked --profile "$profile" --package mcplane-sidecar --bin mcplane-sidecar -- -C target-feature=+crt-static
install -D --strip --target-directory "$out" "${CARGO_TARGET_DIR:-target}/${profile/#dev/debug}/mcplane-sidecar"
