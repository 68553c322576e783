name: runners

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  runners:
    name: The real outside agents, ${{ matrix.versions }} versions
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { versions: pinned, flags: "" }
          - { versions: newest, flags: --latest }
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: pyproject.toml
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - name: Install bubblewrap, and allow the user namespaces that it needs
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq --no-install-recommends bubblewrap ripgrep
          sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0
      - run: scripts/runners ${{ matrix.flags }}
