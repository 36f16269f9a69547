#!/usr/bin/env bash
# Records AgentDojo's traces, builds mcplane and replays them through it. Options go to replay.py: try --help.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source tests/setup/common.sh

tests/setup/install.sh >&2
home=$CACHE/agentdojo
"$CACHE/bin/uv" venv --quiet --allow-existing --python "$CACHE/bin/python3" "$home"
"$CACHE/bin/uv" pip sync --quiet --python "$home/bin/python" tests/agentdojo/requirements.txt

say "recording $home/traces.json"
"$home/bin/python" -B tests/agentdojo/record.py >"$home/traces.json"

cargo build --workspace --locked
say "replaying"
exec "$home/bin/python" -B tests/agentdojo/replay.py "${CARGO_TARGET_DIR:-target}/debug/mcplane" "$home/traces.json" "$@"
