name: Breadth

on:
  schedule:
    - cron: "41 3 * * 3"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

# CPU builds of torch: a CUDA build takes most of a hosted runner's disk.
env:
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  models:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: nox -s models -- --reports reports
      - if: ${{ failure() }}
        uses: actions/upload-artifact@v7
        with:
          name: models
          path: reports/

  opinfo:
    name: opinfo ${{ matrix.shard }}/4
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: nox -s "measure(opinfo)" -- --shard "$SHARD/4"
        env:
          SHARD: ${{ matrix.shard }}
      - if: ${{ !cancelled() && hashFiles('reports/*.md') != '' }}
        run: cat reports/*.md >> "$GITHUB_STEP_SUMMARY"
