# Tests and builds each change. A tag such as v0.2.0 also publishes the release.
name: ci

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # .ci/run wants Debian and root. Its kubelet needs privileges, and a /tmp that is not an overlay.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
      volumes: [/tmp]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # for the checks against earlier releases
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: |
          git config --global --add safe.directory "$PWD"
          rustup component add clippy rustfmt
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends python3-venv iproute2
      # It begins with `make demo`, while nothing is fetched.
      - run: .ci/run

  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      # The others need the lab's control plane, which is for Linux.
      - run: cargo test --locked --lib
      - run: mkdir built
      - if: runner.os == 'macOS'
        run: |
          cargo build --locked --release
          cp target/release/kubepawl built
      - if: runner.os == 'Linux'
        run: |
          make image
          cp target/static/kubepawl target/image/kubepawl.tar built
      - run: built/kubepawl policy default | built/kubepawl policy check -f -
      - uses: actions/upload-artifact@v4
        with:
          name: built-${{ matrix.runner }}
          path: built

  dist:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/download-artifact@v5
        with:
          pattern: built-*
          path: built
      - run: |
          # An artifact keeps no modes.
          chmod +x built/*/kubepawl
          version=$(built/built-ubuntu-24.04/kubepawl --version | cut -d' ' -f2)
          if [[ $GITHUB_REF_TYPE == tag && $GITHUB_REF_NAME != "v$version" ]]; then
            echo "the tag must be v$version, as in Cargo.toml" >&2
            exit 1
          fi
          make dist BINARIES='built/*/kubepawl' IMAGES='built/*/kubepawl.tar' \
            BASE_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/v$version"
      - run: |
          tests/lab/tools cluster
          tests/lab/try-release target/dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist

  release:
    if: github.ref_type == 'tag'
    needs: [test, dist]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
