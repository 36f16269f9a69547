#!/usr/bin/env bash
# Installs nginx and the peer gateway, builds mcplane as a release is built, and measures all three.
# The table goes to stdout and progress to stderr. Options go to mcplane-bench: try --help.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source=tests/setup/common.sh
source "$root/tests/setup/common.sh"

if [[ ${1:-} == control ]]; then
  cd "$root"
  release=$(realpath -m "${CARGO_TARGET_DIR:-target}/dist")
  deploy/sidecar.sh dist "$CACHE/bench"
  cargo build --profile dist --locked -p mcplane -p mcplane-bench -p mcplane-operator
  exec tests/bench/control.sh "$release" --sidecar "$CACHE/bench/mcplane-sidecar" "${@:2}"
fi

PEER_VERSION=0.6.0

if ! grep -qs "^\"mcp-proxy $PEER_VERSION " "$CACHE/peer/.crates.toml"; then
  say "building mcp-proxy $PEER_VERSION as its makers release it; this takes several minutes, once"
  cargo install mcp-proxy --version "$PEER_VERSION" --locked --profile dist --features protocol-2026-07-28 \
    --root "$CACHE/peer"
fi

find_nginx() { PATH=$PATH:/usr/sbin:$CACHE/nginx/sbin:$CACHE/nginx/bin command -v nginx; }

if ! nginx=$(find_nginx); then
  say "nginx is not installed; taking it from conda-forge"
  conda_install "$CACHE/nginx" nginx >&2
  nginx=$(find_nginx) || die "install nginx with your package manager, and run this again"
fi

(cd "$root" && cargo build --profile dist --locked -p mcplane -p mcplane-bench -p mcplane-sidecar)
release=$(cd "$root" && cd "${CARGO_TARGET_DIR:-target}/dist" && pwd)

# /tmp is often held in memory, which would make mcplane's database writes look cheaper than they are.
# The agents need a project, which cannot be beneath a hidden folder such as the cache.
[[ ${1:-} == agents ]] || export TMPDIR=$CACHE/bench
mkdir -p "$CACHE/bench"
case ${1:-} in
  fronts | activity | registry | policy | strain) exec "$release/mcplane-bench" "$@" ;;
  # The upstream holds a stream open for each of 2,000 sessions.
  users) ulimit -n 8192 && exec "$release/mcplane-bench" "$@" ;;
esac

"$root/tests/setup/install.sh" >&2
if [[ ${1:-} == sandbox || ${1:-} == agents ]]; then
  # shellcheck source=/dev/null
  source "$CACHE/env.sh"
  exec "$release/mcplane-bench" "$@"
fi
database=$(mktemp -d)
# PostgreSQL refuses to run as root.
postgres() {
  local other_user=()
  ((EUID)) || other_user=(unshare --user --map-user=nobody)
  "${other_user[@]}" "$CACHE/postgres/bin/$1" "${@:2}"
}
trap 'postgres pg_ctl stop --silent -D "$database"; rm -rf "$database"' EXIT
postgres initdb --auth=trust --username=mcplane --encoding=UTF8 --no-locale "$database" >/dev/null
postgres pg_ctl start --silent -D "$database" -l "$database/log" -o "-c listen_addresses= -k $database"
url="postgres:///postgres?user=mcplane&host=$database"
if [[ ${1:-} == database ]]; then
  "$release/mcplane-bench" database --database-url "$url" "${@:2}"
else
  "$release/mcplane-bench" --database-url "$url" --nginx "$nginx" --peer "$CACHE/peer/bin/mcp-proxy" "$@"
fi
