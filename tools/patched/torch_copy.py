"""A copy of the installed torch, to which patches are applied and from which they are undone."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from conformance.data.errors import InputError
from conformance.data.files import read_text

# These hold no Python that a patch could change, and nine tenths of torch's bytes.
LINKED = ("bin", "include", "lib", "share", "test")


@dataclass(frozen=True)
class Patch:
    """One file of patches/. It is named after the known defect that it fixes."""

    file: Path
    release: str
    paths: tuple[str, ...]  # of the files that it changes, within the torch package

    @property
    def root(self) -> str:
        return self.file.stem


def read_patch(file: Path) -> Patch:
    text = read_text(file)
    release = re.search(r"(?m)^Fits torch (\S+)\.$", text)
    if release is None:
        raise InputError(f"{file} names no release: it needs a line such as `Fits torch 2.13.0.`")
    paths = re.findall(r"(?m)^--- a/torch/(.+)$", text)
    if not paths:
        raise InputError(f"{file} changes no file whose path begins with a/torch/")
    for path in paths:
        if PurePosixPath(path).parts[0] in LINKED:
            raise InputError(f"{file} changes torch/{path}, which the copy only links to")
    return Patch(file, release[1], tuple(paths))


@dataclass(frozen=True)
class TorchCopy:
    """A folder that holds a `torch` package. On PYTHONPATH, it hides the installed one."""

    installed: Path
    folder: Path

    def create(self) -> None:
        """Copy the Python files, with their dates so that their bytecode stays valid."""
        package = self.folder / "torch"
        if package.resolve() == self.installed.resolve():
            raise InputError(f"{package} is the torch in use, and cannot also be its copy")
        shutil.rmtree(package, ignore_errors=True)
        package.mkdir(parents=True)
        for source in self.installed.iterdir():
            if source.name in LINKED:
                (package / source.name).symlink_to(source)
            elif source.is_dir():
                shutil.copytree(source, package / source.name)
            else:
                shutil.copy2(source, package)

    def apply(self, patch: Patch) -> None:
        # Inside a repository, git would take the paths from its top, and silently skip them all.
        variables = {**os.environ, "GIT_CEILING_DIRECTORIES": str(self.folder.resolve().parent)}
        command = ["git", "apply", "--unidiff-zero", str(patch.file.resolve())]
        ran = subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True, check=False
        )
        if ran.returncode:
            raise InputError(f"{patch.file} does not apply:\n{ran.stderr.strip()}")

    @contextmanager
    def patched(self, patches: Iterable[Patch]) -> Iterator[None]:
        """Apply the patches in this order, and restore the files afterwards."""
        paths: set[str] = set()
        try:
            for patch in patches:
                paths.update(patch.paths)
                self.apply(patch)
            yield
        finally:
            for path in paths:
                shutil.copy2(self.installed / path, self.folder / "torch" / path)

    def list_order_dependent(self, patches: list[Patch]) -> list[str]:
        """Return the files that come out differently when the patches are applied in reverse.

        A hunk that only inserts goes by its line number, which another patch may have shifted.
        """
        paths = sorted({path for patch in patches for path in patch.paths})
        texts = []
        for order in (patches, patches[::-1]):
            with self.patched(order):
                texts.append({path: read_text(self.folder / "torch" / path) for path in paths})
        return [path for path in paths if texts[0][path] != texts[1][path]]

    @property
    def variables(self) -> dict[str, str]:
        """The environment of a process that imports this torch."""
        path = filter(None, [str(self.folder.resolve()), os.environ.get("PYTHONPATH")])
        return {**os.environ, "PYTHONPATH": os.pathsep.join(path)}
