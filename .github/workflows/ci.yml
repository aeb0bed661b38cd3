name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The cluster tests need root on Debian 12.
    container:
      image: rust:1.95-bookworm
      # The lab makes namespaces and mounts. A job container's own PID 1 reaps no orphans.
      options: --privileged --init
      # The lab's containerd keeps overlayfs layers there, which cannot lie on the container's overlayfs.
      volumes: [/var/tmp]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v3
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Let root's git read the runner's checkout
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - run: .ci/run
