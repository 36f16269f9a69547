# Runs the static checks, and the tests that need no cluster, on each pull request and on main.
#
# Two things are left to a machine that runs all of tests/run.sh. The throw-away cluster needs root, Debian 12 and
# cgroup v1. The tests that need MCPLANE_TEST_DATA are reported as ignored, since that data is not in the repository.
name: ci

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  RUSTUP_TOOLCHAIN: "1.95.0"

jobs:
  checks:
    strategy:
      fail-fast: false
      matrix:
        step: [lint, laptop, agents]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.step }}
      # tests/run.sh installs every other tool with it. The runner has Chrome already.
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none}
      - name: Allow the user namespaces in which tests run servers with no network
        if: matrix.step != 'lint'
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: tests/run.sh ${{ matrix.step }}
