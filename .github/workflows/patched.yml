name: Patches

on:
  pull_request:
    paths:
      - patches/**
      - cases/**
      - tools/patched/**
  schedule:
    - cron: "17 4 * * 4"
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
  patched:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: nox -s patched
      - if: ${{ failure() }}
        uses: actions/upload-artifact@v7
        with:
          name: patched
          path: reports/patched/
