#!/usr/bin/env bash
# Installs what the tests need into the cache, and writes env.sh there.
#
#   bin/                   node, npm, npx, python3, uv, uvx, helm, ruff, shellcheck (links into tools/)
#   node/node_modules/     the packages of package.json
#   python/                a virtual environment with the packages of requirements.txt
#   linters/               actionlint, cargo-deny, cargo-machete and mypy
#   postgres/              a PostgreSQL server
#   agents/                the agent programs of agents/package.json, and their servers
#   agent-servers/         a virtual environment with the servers of agents/requirements.txt
#   glewlwyd/              on Debian 12, its package of an OpenID provider, unpacked
#   npm-cache/, uv-cache/  filled, so that npx and uvx start the reference servers with no network
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
# shellcheck source=tests/setup/common.sh
source ./common.sh

# step NAME FILES...: runs install_NAME, unless it last succeeded with the same commands and files.
step() {
  local name=$1 stamp=$CACHE/stamps/$1 digest
  shift
  digest=$({ declare -f "install_${name//-/_}" && cat tools.txt "$@"; } | git hash-object --stdin)
  [[ -d $CACHE/$name && -f $stamp && $(<"$stamp") == "$digest" ]] && return
  say "installing $CACHE/$name"
  rm -f "$stamp"
  "install_${name//-/_}"
  mkdir -p "$CACHE/stamps"
  echo "$digest" >"$stamp"
}

install_tools() {
  conda_install "$CACHE/tools" --file tools.txt
  # Only these go on PATH: the environment's own openssl, xz and the like must not hide the machine's.
  mkdir -p "$CACHE/bin"
  ln -sf "$CACHE"/tools/bin/{helm,node,npm,npx,python3,ruff,shellcheck,uv,uvx} "$CACHE/bin/"
}

install_linters() {
  conda_install "$CACHE/linters" actionlint=1.7.12 cargo-deny=0.19.0 cargo-machete=0.9.1
  uv venv --quiet --python "$CACHE/tools/bin/python3" "$CACHE/linters/mypy"
  uv pip install --quiet --python "$CACHE/linters/mypy/bin/python" mypy==2.3.0
}

install_postgres() {
  conda_install "$CACHE/postgres" postgresql=18.6
}

install_node() {
  mkdir -p "$CACHE/node"
  cp package.json package-lock.json "$CACHE/node/"
  (cd "$CACHE/node" && npm ci --ignore-scripts --loglevel=error)
}

install_python() {
  uv venv --quiet --clear --python "$CACHE/tools/bin/python3" "$CACHE/python"
  uv pip sync --quiet --compile-bytecode --python "$CACHE/python/bin/python" requirements.txt
}

install_agents() {
  mkdir -p "$CACHE/agents"
  cp agents/package.json agents/package-lock.json "$CACHE/agents/"
  (cd "$CACHE/agents" && npm ci --ignore-scripts --loglevel=error)
}

install_agent_servers() {
  uv venv --quiet --clear --python "$CACHE/tools/bin/python3" "$CACHE/agent-servers"
  uv pip sync --quiet --compile-bytecode --python "$CACHE/agent-servers/bin/python" agents/requirements.txt
}

# Installing the package would start a service, so it is only unpacked, with the libraries that this machine lacks.
install_glewlwyd() {
  local downloads package
  ((EUID)) || apt-get update -qq
  downloads=$(mktemp -d)
  chmod a+rwx "$downloads"
  apt-get install --simulate --no-install-recommends glewlwyd | sed -nE 's/^Inst (lib[^ ]*) .*/\1/p' |
    (cd "$downloads" && xargs apt-get download -qq 'glewlwyd=2.7.5-*')
  for package in "$downloads"/*.deb; do
    dpkg --extract "$package" "$CACHE/glewlwyd"
  done
  rm -r "$downloads"
}

# Running a server once is what fills a runner's cache. Each exits when its input ends.
fill_with() {
  local output
  output=$(cd "$CACHE" && "$@" </dev/null 2>&1) || die "'$*' failed: $output"
}

install_npm_cache() {
  local server
  for server in $(sed -nE 's#.*"(@modelcontextprotocol/server-(everything|filesystem|memory))": "(.*)".*#\1@\3#p' package.json | xargs); do
    fill_with npx -y "$server"
  done
  # For tests/registry/published.rs. Someone else's server is only fetched here, and not started.
  fill_with npx -y --ignore-scripts --package @brave/brave-search-mcp-server@2.0.63 -c true
}

install_uv_cache() {
  local server
  for server in $(sed -nE 's|^(mcp-server-.*)==|\1@|p' requirements.in | xargs); do
    # Offline, uvx can then choose only the pinned versions of a server's dependencies.
    UV_CONSTRAINT=$PWD/requirements.txt fill_with uvx --compile-bytecode "$server"
  done
  UV_EXCLUDE_NEWER=2025-11-28T00:00:00Z fill_with uvx --compile-bytecode --from redis-mcp-server@0.4.1 python -c ''
}

write_env() {
  {
    echo "# Written by tests/setup/install.sh. Source it before running tests by hand."
    printf 'export PATH=%q:%q:"%s"\n' "$CACHE/python/bin" "$CACHE/bin" "\$PATH"
    printf 'export %s=%q\n' \
      MCPLANE_TEST_CACHE "$CACHE" \
      npm_config_cache "$CACHE/npm-cache" \
      npm_config_offline true \
      npm_config_audit false \
      npm_config_fund false \
      npm_config_update_notifier false \
      UV_CACHE_DIR "$CACHE/uv-cache" \
      UV_OFFLINE 1 \
      UV_PYTHON_DOWNLOADS never \
      UV_PYTHON_PREFERENCE only-system
  } >"$CACHE/env.sh.new"
  mv "$CACHE/env.sh.new" "$CACHE/env.sh"
}

# Checkouts share the cache, so they take turns. macOS has no flock.
exec 9>"$CACHE/install.lock"
if command -v flock >/dev/null; then flock 9; fi

# Install under the settings that the tests will have, but online.
write_env
# shellcheck source=/dev/null
source "$CACHE/env.sh"
unset npm_config_offline UV_OFFLINE

step tools
step linters
step postgres
step node package.json package-lock.json
step python requirements.txt
step npm-cache package.json
step uv-cache requirements.in requirements.txt

# These take 1.3 GB, so only the tests that need them ask for them.
if [[ ${1:-} == agents ]]; then
  step agents agents/package.json agents/package-lock.json
  step agent-servers agents/requirements.txt
  if grep -qs '^12\.' /etc/debian_version; then step glewlwyd; fi
fi
