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
  cancel-in-progress: true

defaults:
  run:
    shell: bash

# CPU builds of torch, except in the sessions that need CUDA: that build takes 5 GB.
env:
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
  UV_TORCH_BACKEND: cpu

jobs:
  checks:
    name: ${{ matrix.session }}, Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        # Each is the first command in a clone of its own.
        session:
          - tests
          - lint
          - faults
          - cuda_simulated
          - toolchains
          - executorch
          - measure(exportdb)
          - integration(trainer)
          - integration(guides)
        python: ["3.11"]
        include:
          # The newest on which the default torch has `torch.compile`.
          - session: tests
            python: "3.14"
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          python: ${{ matrix.python }}
      - run: nox -s "$SESSION"
        env:
          SESSION: ${{ matrix.session }}

  releases:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    outputs:
      versions: ${{ steps.list.outputs.versions }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - id: list
        run: |
          versions=$(nox --list --json -s release | jq -c 'map(.call_spec.torch)')
          echo "versions=$versions" >> "$GITHUB_OUTPUT"

  cpu:
    name: torch ${{ matrix.torch }}
    needs: releases
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        torch: ${{ fromJSON(needs.releases.outputs.versions) }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: >-
          nox -s "release($TORCH)" --
          --json reports/run.json --html reports/run.html --markdown reports/run.md
        env:
          TORCH: ${{ matrix.torch }}
      - if: ${{ !cancelled() && hashFiles('reports/run.md') != '' }}
        run: cat reports/run.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: cpu-${{ matrix.torch }}
          path: reports/

  cuda:
    # The variable holds the label of a GPU runner. A fork's pull request can delete this `if`:
    # docs/contributing.md names the setting that keeps forks off the runner.
    if: ${{ vars.CUDA_RUNNER != '' && !github.event.pull_request.head.repo.fork }}
    runs-on: ${{ vars.CUDA_RUNNER }}
    timeout-minutes: 180
    env:
      CONFORMANCE_REQUIRE_CUDA: "1"
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: nox -s cuda -- --json reports/run.json --html reports/run.html --markdown reports/run.md
      - if: ${{ !cancelled() && hashFiles('reports/run.md') != '' }}
        run: cat reports/run.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: cuda
          path: reports/

  # A pull request shows no checks of a dispatched run, as upstream.yml starts one, but it shows a
  # status of its commit. This job alone may write one, and it runs none of the repository's code.
  status:
    if: ${{ always() && github.event_name == 'workflow_dispatch' }}
    needs: [checks, releases, cpu, cuda]
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      statuses: write
    steps:
      - run: >-
          gh api "repos/$GITHUB_REPOSITORY/statuses/$GITHUB_SHA" -f context="CI (dispatched)" -f state="$STATE"
          -f target_url="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
        env:
          GH_TOKEN: ${{ github.token }}
          # `cuda` is skipped where there is no GPU runner.
          STATE: ${{ contains(needs.*.result, 'failure') && 'failure' || contains(needs.*.result, 'cancelled') && 'error' || 'success' }}
