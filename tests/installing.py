"""Really installing a package, without its dependencies, into a folder of its own."""

import subprocess
import sys


def uv(*args):
    """Offline: the build backend is the one in this environment."""
    options = ["--offline", "--no-build-isolation", "--python", sys.executable, "--quiet"]
    subprocess.run([sys.executable, "-m", "uv", *map(str, args), *options], check=True)


def install(requirement, folder):
    uv("pip", "install", "--no-deps", "--no-cache", "--target", folder, requirement)
    return folder
