name: Wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths:
      - .github/workflows/wheels.yml
      - Cargo.toml
      - Cargo.lock
      - build.rs
      - pyproject.toml
      - python/perdure/_cli/demo.py
      - src/process/**
      - src/sqlite/**
      - tests/test_sqlite_*.py
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: windows-2022, target: x86_64-pc-windows-msvc }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # Cargo.toml selects abi3, so one wheel serves Python 3.10 and newer.
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          args: --release --locked --out dist
          manylinux: ${{ runner.os == 'Linux' && '2_28' || 'auto' }}
          rust-toolchain: stable
        env:
          # The TLS library would otherwise need NASM on Windows.
          AWS_LC_SYS_PREBUILT_NASM: "1"
      - name: Smoke test
        shell: bash
        run: |
          python -m pip install --no-index dist/*-abi3-*.whl
          python -I - <<'PYTHON'
          from perdure import MemoryStore, Workflow, human

          workflow = Workflow("smoke", human("n", prompt="?", answer_type=int), lambda n: n * 2, store=MemoryStore())
          workflow.run(run_id="smoke").pending[0].complete(21)
          assert workflow.resume("smoke").output == 42
          PYTHON
          perdure --version
      # The input is a pipe, because Windows takes its null device for a terminal.
      - name: Demo
        shell: bash
        run: |
          true | perdure demo | tee demo.log
          grep "share one temporary SQLite file" demo.log
          grep "Replies sent: 1" demo.log
      # The shared fixtures are left out, since they start servers and cannot be imported on Windows.
      - name: SQLite tests
        shell: bash
        run: |
          python -m pip install apsw pytest pytest-timeout
          python -m pytest --noconftest tests/test_sqlite_*.py
      - name: Rust tests of locks and processes
        if: runner.os == 'macOS'
        run: "cargo test --locked --lib -- sqlite:: process::"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.target }}
          path: dist/*.whl
          if-no-files-found: error

  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
          rust-toolchain: stable
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz
          if-no-files-found: error
