#!/usr/bin/env bash
# Has an installed `mcplane` do its main job, away from any checkout. Needs curl, Node.js and uv.
set -euo pipefail

usage="usage: tests/packages/try.sh BINARY QUICKSTART"
binary=$(realpath "${1:?$usage}")
manifest=$(realpath "${2:?$usage}")
scratch=$(mktemp -d)
cd "$scratch"
unset MCPLANE_URL MCPLANE_TOKEN
export MCPLANE_DATA_DIR=$scratch/data

"$binary" serve -f "$manifest" --listen 127.0.0.1:0 >log 2>&1 &
server=$!
trap 'kill "$server" 2>/dev/null && wait "$server"; rm -rf "$scratch"' EXIT

fail() {
  cat log >&2
  echo "error: $*" >&2
  exit 1
}

# expect STATUS TEXT COMMAND...: leaves what the command printed in $said.
expect() {
  local status=0
  said=$("${@:3}" 2>&1 </dev/null) || status=$?
  [[ $status == "$1" && $said == *"$2"* ]] || fail "expected status $1 and '$2' from ${*:3}, got $status: $said"
}

until [[ -s data/url ]]; do
  if ! kill -0 "$server" || ((SECONDS > 60)); then fail "mcplane did not start"; fi
  sleep 0.2
done
url=$(<data/url)

consented_call() { # TEXT WORDS...
  expect 3 "$url/approvals/" "$binary" call "${@:2}"
  [[ $said =~ /approvals/([0-9a-f]+) ]]
  MCPLANE_TOKEN=$(<data/admin.token) expect 0 '' "$binary" approve "${BASH_REMATCH[1]}"
  expect 0 "$1" "$binary" call "${@:2}"
}
consented_call +09:00 time get_current_time timezone=Asia/Tokyo
consented_call entities memory read_graph

get() { curl --silent --show-error --noproxy '*' "$@"; }
expect 0 'Sign in to mcplane' get "$url/"
assets=$(grep -o '/assets/[a-z.]*' <<<"$said" | sort -u)
expect 0 import get --fail "$url/assets/main.js"
for asset in $assets $(sed -nE 's|.* from "\./(.*)";|/assets/\1|p' <<<"$said"); do
  expect 0 '' get --fail "$url$asset"
  [[ -n $said ]] || fail "$asset is empty"
done
echo "$binary asks for consent, calls both servers and serves the console"
