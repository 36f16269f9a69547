#!/usr/bin/env bash
# Runs a command in namespaces of its own. Agent programs call home, so the network has only loopback. Every process
# that the command leaves behind ends with it.
set -euo pipefail

# The shell stays as the first process, which has to collect the orphans.
# shellcheck disable=SC2016 # The inner shell expands these.
exec unshare --user --map-root-user --net --pid --fork --kill-child --mount-proc \
  bash -c 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && "$@"; exit' isolate "$@"
