#!/usr/bin/env bash
# Packs a built `mcplane` with its shell completions, its manual and the licences, and prints the archive's path.
set -euo pipefail

usage="usage: deploy/archive.sh BINARY DIR"
binary=$(realpath "${1:?$usage}")
mkdir -p "${2:?$usage}"
out=$(realpath "$2")
cd "$(dirname "${BASH_SOURCE[0]}")/.."

name=$("$binary" --version | tr ' ' -)-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
mkdir -p "$staging/$name"/{completions,deploy}
cp "$binary" "$staging/$name/mcplane"
cp -R README.md CHANGELOG.md LICENSE docs charts "$staging/$name/"
cp -R deploy/{examples,argocd-health.lua,mcplane.yaml} "$staging/$name/deploy/"
deploy/notices.sh >"$staging/$name/THIRD-PARTY-LICENSES"
# Under the names that each shell looks for.
"$binary" completions bash >"$staging/$name/completions/mcplane.bash"
"$binary" completions fish >"$staging/$name/completions/mcplane.fish"
"$binary" completions zsh >"$staging/$name/completions/_mcplane"
# Without the variable, macOS adds a hidden file for each one's attributes.
COPYFILE_DISABLE=1 tar -C "$staging" -czf "$out/$name.tar.gz" "$name"
echo "$out/$name.tar.gz"
