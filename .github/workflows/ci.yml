name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    # `.ci/run` installs Debian's packages. Ubuntu's Chromium is a snap, and the runner has a MySQL of its own.
    container:
      image: rust:1-bookworm
      # The tests kill processes, whose orphans need a first process that reaps them.
      options: --init --shm-size=1g
    timeout-minutes: 90
    env:
      CACHE: /opt/perdure
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade tests build each release from its commit.
          fetch-depth: 0
          persist-credentials: false
      - name: Install Python and the linters
        run: |
          apt-get update --quiet
          apt-get install --yes --quiet --no-install-recommends python3-dev python3-venv
          rustup component add clippy rustfmt
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: ${{ env.CACHE }}
          key: perdure-${{ hashFiles('Cargo.lock', 'pyproject.toml', 'tests/upgrade/releases.txt') }}
      # The public databases are not in the repository, so their tests are skipped here.
      - run: PERDURE_TEST_DATA=none .ci/run
