name: Set up nox
description: Python, and nox, which installs everything else
inputs:
  python:
    description: The version of Python
    default: "3.11"
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      with:
        python-version: ${{ inputs.python }}
    - run: python -m pip install nox uv
      shell: bash
