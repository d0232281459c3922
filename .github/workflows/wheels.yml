name: Wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [.github/workflows/wheels.yml, Cargo.toml, Cargo.lock, pyproject.toml]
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
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, native: true }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, native: true }
          - { runner: macos-15, target: aarch64-apple-darwin, native: true }
          - { runner: macos-15, target: x86_64-apple-darwin, native: false }
          - { runner: windows-2022, target: x86_64-pc-windows-msvc, native: true }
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
        if: matrix.native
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
