name: Upstream

on:
  schedule:
    - cron: "23 5 * * 1"
  workflow_dispatch:

permissions: {}

concurrency:
  group: upstream

defaults:
  run:
    shell: bash

jobs:
  # This job runs code fresh from upstream, so it can write nothing.
  run:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - name: Install the nightly
        continue-on-error: true # the summary then says that it did not run
        run: |
          uv venv "$RUNNER_TEMP/nightly"
          uv pip install --python "$RUNNER_TEMP/nightly" --prerelease allow torch numpy \
            --index-url https://download.pytorch.org/whl/nightly/cpu
      - run: nox -s upstream -- --nightly "$RUNNER_TEMP/nightly"
        env:
          UV_TORCH_BACKEND: cpu
      - name: Collect the changes
        run: |
          cat reports/upstream.md >> "$GITHUB_STEP_SUMMARY"
          git add snapshots docs/generated/known-defects.md
          git diff --cached > reports/upstream.patch
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: upstream
          path: reports/

  pull-request:
    needs: run
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      actions: write # to start CI
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          name: upstream
          path: reports
      - name: Open the pull request, or bring the open one up to date
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: upstream-snapshots
          TITLE: Record the newest torch release
        run: |
          [ -s reports/upstream.patch ] || exit 0
          git apply --index --include 'snapshots/*' --include docs/generated/known-defects.md reports/upstream.patch
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit -m "$TITLE"
          git push --force origin "HEAD:refs/heads/$BRANCH"
          open=$(gh pr list --head "$BRANCH" --json number,isCrossRepository \
            --jq 'map(select(.isCrossRepository | not))[0].number // empty')
          if [ -n "$open" ]; then
            gh pr edit "$open" --body-file reports/upstream.md
          else
            gh pr create --head "$BRANCH" --title "$TITLE" --body-file reports/upstream.md
          fi
          # What this token pushes starts no workflow without approval, but a dispatch does. CI then
          # reports to the commit, as a dispatched run's own checks do not appear on a pull request.
          gh workflow run ci.yml --ref "$BRANCH"
