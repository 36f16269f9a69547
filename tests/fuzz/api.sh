#!/usr/bin/env bash
# Runs Schemathesis against /openapi.json of a real gateway. Arguments go to `schemathesis run`.
#
# It makes up URLs and commands. So the instance is claimed, which refuses commands, a file declares that it has no
# registries, and all of it runs in a network namespace that has only loopback.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source tests/setup/common.sh

SCHEMATHESIS_VERSION=4.32.5
TOOL=$CACHE/fuzz/schemathesis

if [[ ${1:-} != --inside ]]; then
  tests/setup/install.sh
  cargo build --workspace --locked
  [[ -d $TOOL ]] || "$CACHE/bin/uv" venv --quiet --python "$CACHE/bin/python3" "$TOOL"
  UV_OFFLINE=0 "$CACHE/bin/uv" pip install --quiet --python "$TOOL/bin/python" "schemathesis==$SCHEMATHESIS_VERSION"
  mcplane=$(realpath "${CARGO_TARGET_DIR:-target}/debug/mcplane")
  # The environment may name a proxy. Whatever is started inside ends with the process namespace.
  exec env -i PATH="$CACHE/bin:$PATH" MCPLANE_TEST_CACHE="$CACHE" \
    unshare --map-root-user --net --pid --kill-child tests/fuzz/api.sh --inside "$mcplane" "$@"
fi

mcplane=$2 here=$PWD/tests/fuzz url=http://127.0.0.1:7400
shift 2
[[ $(ip -brief link | wc -l) == 1 ]] || die "this network namespace has more than loopback"
ip link set lo up
export HOME=$CACHE/fuzz/api
rm -rf "$HOME" && mkdir "$HOME" && cd "$HOME"

PORT=7402 "$CACHE/node/node_modules/.bin/mcp-server-everything" streamableHttp &>server.log &
"$mcplane" serve --data-dir data -f "$here/api.yaml" &>mcplane.log &
token() { cat data/admin.token; }
for ((tries = 0; ; tries++)); do
  "$mcplane" tools --url "$url" --token "$(token 2>/dev/null)" 2>/dev/null | grep -q echo && break
  ((tries < 300)) || die "the gateway lists no tools; see $HOME/mcplane.log"
  sleep 0.2
done

# So that there are approvals to read and to decide.
for ask in {1..5}; do
  curl --silent "$url/v1/tools/mcp__everything__echo/call" --oauth2-bearer "$(token)" \
    --data "{\"arguments\": {\"ask\": $ask}}" | grep -q permission_request || die "a call was not held for review"
done

TOKEN=$(token) "$TOOL/bin/schemathesis" --config-file "$here/schemathesis.toml" run "$url/openapi.json" "$@"
if grep -E 'panicked|ERROR' mcplane.log; then die "the gateway logged faults of its own"; fi
