#!/usr/bin/env bash
# The console's tests drive the machine's own Chromium or Chrome. As root on Debian, this installs it if there is none.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source tests/setup/common.sh

if [[ -n ${MCPLANE_TEST_BROWSER:-} ]] || command -v chromium chromium-browser google-chrome >/dev/null; then
  exit
elif [[ -f /etc/debian_version ]] && ((EUID == 0)); then
  say "installing Chromium"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends chromium fonts-inter >/dev/null
else
  say "the console's tests will fail: install Chromium, or name it or Chrome in MCPLANE_TEST_BROWSER"
fi
