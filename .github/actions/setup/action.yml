name: Set up nox
description: Python, and nox, which installs everything else
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - run: python -m pip install nox uv
      shell: bash
