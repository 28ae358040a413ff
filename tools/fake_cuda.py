"""Test the device plumbing on the newest recorded release, whose build on PyPI has CUDA in it."""

import subprocess

from packaging.version import Version

from conformance.releases.interpreters import environment_for, interpreter_for
from tools.project import recorded

if __name__ == "__main__":
    python = interpreter_for(max(recorded().releases["cpu"], key=Version), "cuda")
    command = [str(python), "-m", "pytest", "-n0", "tests/capture/test_fake_cuda.py"]
    raise SystemExit(subprocess.run(command, env=environment_for(python), check=False).returncode)
