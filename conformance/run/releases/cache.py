"""The cache folder in which environments for other releases of torch are built with uv."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from conformance.data.errors import InputError
from conformance.data.files import folder_lock

FOLDER_VARIABLE = "CONFORMANCE_ENVS"
_PREFIX = "fxc-"
_COMPLETE = ".complete"
# The folder may hold the user's things too. An entry of ours is complete, or has such a name.
_OUR_NAME = re.compile(_PREFIX + r"(bytecode|(torch-[\d.]+|dependencies|package)-[0-9a-f]{8})")


def cache_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get(FOLDER_VARIABLE) or caches / "fx-conformance" / "envs").absolute()


def entry(name: str) -> Path:
    """Return the path of the cache's entry with this name, whether or not it exists."""
    return cache_folder() / (_PREFIX + name)


def is_built(folder: Path) -> bool:
    return (folder / _COMPLETE).exists()


def build_once(name: str, build: Callable[[Path], None]) -> Path:
    """Return an entry's folder, and `build` it first unless an earlier build was completed."""
    folder = entry(name)
    if is_built(folder):  # without waiting for the build of another entry
        return folder
    with _locked():
        if not is_built(folder):
            shutil.rmtree(folder, ignore_errors=True)
            try:
                build(folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            (folder / _COMPLETE).touch()
    return folder


def remove(pattern: str) -> list[Path]:
    """Remove the entries whose names match, and say which they were."""
    if not cache_folder().is_dir():
        return []
    with _locked():
        folders = sorted(filter(_is_ours, cache_folder().glob(_PREFIX + pattern)))
        for folder in folders:
            (folder / _COMPLETE).unlink(missing_ok=True)  # first, in case we are interrupted
            shutil.rmtree(folder)
    return folders


def _is_ours(path: Path) -> bool:
    return is_built(path) or (path.is_dir() and _OUR_NAME.fullmatch(path.name) is not None)


@contextmanager
def _locked() -> Iterator[None]:
    folder = cache_folder()
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(folder_lock(folder))
        except OSError as error:
            raise InputError(
                f"cannot keep environments in {folder}: {error.strerror}; set {FOLDER_VARIABLE}"
            ) from None
        yield


def uv(*arguments: str | Path, purpose: str) -> str:
    """Run uv and return what it printed."""
    search = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    program = shutil.which("uv", path=search)
    if program is None:
        raise InputError(f"uv is needed to {purpose}: pip install uv")
    done = subprocess.run(
        [program, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise InputError(f"uv could not {purpose}:\n{done.stderr.strip()}")
    return done.stdout
