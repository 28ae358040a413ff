"""Where cases are, what they are called, and which defects and snapshots go with them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from conformance.baselines.defects import DEFECTS_FILE, Defect, load_defects
from conformance.baselines.snapshots.environments import RecordedReleases, read_recorded
from conformance.baselines.snapshots.folder import is_snapshot_folder
from conformance.data.errors import InputError, unknown
from conformance.data.links import path_aliases
from conformance.data.results import Environment

_PACKAGE = Path(__file__).parents[1]


def shipped_cases() -> Path:
    """Return the shipped suite's folder: in the package in a wheel, beside it in a checkout."""
    installed = _PACKAGE / "shipped" / "cases"
    return installed if installed.is_dir() else _PACKAGE.parent / "cases"


def shipped_releases() -> RecordedReleases | None:
    """Return the releases of torch that the shipped suite records."""
    return read_recorded(shipped_cases().resolve().parent / "snapshots")


@cache
def is_shipped_release(torch: str) -> bool:
    """Whether the shipped suite has snapshots of this release of torch."""
    recorded = shipped_releases()
    return recorded is not None and recorded.includes(Environment(torch, "", "cpu"))


@dataclass(frozen=True)
class Suite:
    """A folder of case files. Their ids are their paths from `root`."""

    root: Path

    @classmethod
    def around(cls, path: Path) -> "Suite":
        """Return the suite that a file or folder belongs to."""
        return locate(path)[1]

    def case_id(self, file: Path) -> str:
        return file.relative_to(self.root).with_suffix("").as_posix()

    def files(self) -> list[Path]:
        return list(case_files(self.root))

    def file_of(self, case: str) -> Path:
        """Return the file of the case with this id."""
        files = {self.case_id(file): file for file in self.files()}
        if case not in files:
            raise unknown("case", case, files)
        return files[case]

    def defects(self) -> tuple[Defect, ...]:
        """Return the defects that excuse findings here: the suite's own, and the shipped ones."""
        in_force = load_defects(self.root / DEFECTS_FILE, shipped_cases() / DEFECTS_FILE)
        return tuple(defect if defect.is_shipped else defect.pinned() for defect in in_force)

    def own_defects(self) -> tuple[Defect, ...]:
        """Return the entries of this suite's own file, which its cases pin."""
        return load_defects(self.root / DEFECTS_FILE, None)

    @property
    def snapshots(self) -> Path | None:
        """The folder of snapshots beside `cases`, which may be a link or the target of one."""
        return next(filter(is_snapshot_folder, self._beside()), None)

    def snapshots_to_record(self) -> Path:
        """Return the folder of snapshots, or else where a run will look for them."""
        if folder := self.snapshots or next(self._beside(), None):
            return folder
        raise InputError(
            f"{self.root} has no snapshots, and only a folder named cases keeps them beside it: "
            "name a folder with --snapshots"
        )

    def _beside(self) -> Iterator[Path]:
        return (
            alias.parent / "snapshots" for alias in path_aliases(self.root) if alias.name == "cases"
        )


def locate(path: Path, root: Path | None = None) -> tuple[Path, Suite]:
    """Return the absolute path of a file or folder within its suite, and that suite.

    The suite is the nearest folder that is named `cases` or has a defects file, else `path`'s own.
    Either end of a link may lie in one; one that has snapshots goes first.
    """
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_file():
        _require_python_suffix(path)
    names = list(path_aliases(path))
    found = [_inside(top, name) for name in names if (top := _root_of(name, root))]
    if found:
        return next((pair for pair in found if pair[1].snapshots), found[0])
    if root:
        raise InputError(f"{path} is not inside the root, {root}")
    return _inside(names[-1] if path.is_dir() else names[-1].parent, names[-1])


def _root_of(path: Path, given: Path | None) -> Path | None:
    def is_root(folder: Path) -> bool:
        if given:
            return given.is_dir() and folder.samefile(given)
        return folder.name == "cases" or (folder / DEFECTS_FILE).is_file()

    return next(filter(is_root, filter(Path.is_dir, (path, *path.parents))), None)


def _inside(root: Path, path: Path) -> tuple[Path, Suite]:
    suite = Suite(root.parent.resolve() / root.name)  # links above a suite do not make it another
    return suite.root / path.relative_to(root), suite


def _require_python_suffix(file: Path) -> None:
    if file.suffix != ".py":
        hint = f"; rename it to {file.stem}.py" if file.suffix.lower() == ".py" else ""
        raise InputError(f"{file}: a case is a .py file{hint}")


def _is_case_file(path: Path) -> bool:
    """Whether the file is meant as a case. One that begins with `_` helps those beside it."""
    name = path.name.lower()
    return name.endswith(".py") and not _is_private(name) and name != "conftest.py"


def case_files(path: Path) -> Iterator[Path]:
    """Yield the case files in and below a folder, in order, or the one file that is given."""
    if path.is_file():
        _require_python_suffix(path)  # Python imports no `a.PY`, and skipping it would be silent
        yield path
        return
    if path.is_symlink() and path.is_dir() and any(map(path.samefile, path.parents)):
        raise InputError(f"{path}: a link to a folder that holds it")
    try:
        children = sorted(path.iterdir())
    except OSError as error:  # such as a link to nothing, which must not pass for no case
        raise InputError(f"{path}: {error.strerror}") from None
    for child in children:
        may_be_folder = child.is_dir() or not (child.suffix or child.exists())
        if _is_case_file(child) or (may_be_folder and not _is_private(child.name)):
            yield from case_files(child)


def _is_private(name: str) -> bool:
    return name.startswith(("_", "."))
