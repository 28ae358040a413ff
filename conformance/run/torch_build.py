"""Which build of torch `import torch` gives, found without importing it."""

import importlib.metadata
import importlib.util
import runpy
import sys
from pathlib import Path

from packaging.version import InvalidVersion, Version

from conformance.baselines.versions import is_release
from conformance.data.errors import InputError


def imported_build() -> tuple[str, str]:
    """Return the version and commit of the torch that is imported, which may not be installed.

    An installed release gets no commit, since its version identifies it.
    """
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise InputError("there is no torch to import: pip install torch")
    folder = Path(spec.origin).parent
    version, commit = read_version(folder)
    version = str(getattr(sys.modules.get("torch"), "__version__", version))
    try:
        Version(version)
    except InvalidVersion:
        raise InputError(
            f"the torch in {folder} has the version {version!r}, which is not like 2.14.0a0+git1a2b"
        ) from None
    is_installed = any(importlib.metadata.distributions(name="torch", path=[str(folder.parent)]))
    return version, "" if is_release(version) and is_installed else commit


def read_version(folder: Path) -> tuple[str, str]:
    """Return the version and the commit of the torch package in this folder."""
    file = folder / "version.py"
    if not file.is_file():
        raise InputError(f"the torch in {folder} is not built: it has no {file.name}")
    names = runpy.run_path(str(file))
    return str(names["__version__"]), str(names.get("git_version") or "")
