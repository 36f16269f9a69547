#!/usr/bin/env bash
# Packs the chart so that it installs the image of a repository, and prints the package's path. Needs helm.
set -euo pipefail

usage="usage: deploy/chart.sh REPOSITORY DIR"
repository=${1:?$usage}
mkdir -p "${2:?$usage}"
out=$(realpath "$2")
cd "$(dirname "${BASH_SOURCE[0]}")/.."

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
cp -R charts/mcplane/. LICENSE "$staging/"
sed "s|^  repository: mcplane\$|  repository: $repository|" charts/mcplane/values.yaml >"$staging/values.yaml"
helm package "$staging" --destination "$out" | sed 's/.*: //'
