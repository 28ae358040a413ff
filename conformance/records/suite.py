"""Where cases are, what they are called, and which defects and snapshots go with them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from conformance.basics.errors import InputError, unknown
from conformance.records.defects import DEFECTS_FILE, Defect, load_defects
from conformance.records.snapshots.environments import ENVIRONMENTS_FILE

_PACKAGE = Path(__file__).parents[1]


def shipped_cases() -> Path:
    """Inside the package when installed from a wheel, beside it in a checkout."""
    installed = _PACKAGE / "shipped" / "cases"
    return installed if installed.is_dir() else _PACKAGE.parent / "cases"


def default_cases() -> Path:
    return Path("cases") if Path("cases").is_dir() else shipped_cases()


@dataclass(frozen=True)
class Suite:
    """A folder of case files. Their ids are their paths from `root`."""

    root: Path

    @classmethod
    def around(cls, path: Path) -> "Suite":
        """The nearest folder that is named `cases` or has a defects file, else `path`'s own."""
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        if path.is_file() and path.suffix != ".py":
            raise InputError(f"{path}: a case is a .py file")
        folder = path.resolve() if path.is_dir() else path.resolve().parent
        for each in (folder, *folder.parents):
            if each.name == "cases" or (each / DEFECTS_FILE).is_file():
                return cls(each)
        return cls(folder)

    def case_id(self, file: Path) -> str:
        return file.relative_to(self.root).with_suffix("").as_posix()

    def files(self) -> list[Path]:
        return list(case_files(self.root))

    def defects(self) -> tuple[Defect, ...]:
        return load_defects(self.root / DEFECTS_FILE, shipped_cases() / DEFECTS_FILE)

    def own_defects(self) -> tuple[Defect, ...]:
        """Those that this suite's cases pin."""
        return load_defects(self.root / DEFECTS_FILE, None)

    @property
    def snapshots(self) -> Path | None:
        """The folder of snapshots beside a folder named `cases`, if it has been recorded."""
        folder = self.root.parent / "snapshots"
        recorded = self.root.name == "cases" and (folder / ENVIRONMENTS_FILE).is_file()
        return folder if recorded else None


def find_case(case: str) -> tuple[Path, Suite]:
    """The file and suite of a case that is named by its id or by its path."""
    if Path(case).is_file() or case.endswith(".py"):
        return Path(case).resolve(), Suite.around(Path(case))
    suite = Suite.around(default_cases())
    files = {suite.case_id(file): file for file in suite.files()}
    if case not in files:
        raise unknown("case", case, files)
    return files[case], suite


def is_case_file(path: Path) -> bool:
    """Files that begin with `_` are helpers for the cases beside them."""
    return path.suffix == ".py" and not _is_private(path.name) and path.name != "conftest.py"


def case_files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
        return
    try:
        children = sorted(path.iterdir())
    except OSError as error:  # such as a link to nothing, which must not pass for no case
        raise InputError(f"{path}: {error.strerror}") from None
    for child in children:
        if is_case_file(child) or (child.is_dir() and not _is_private(child.name)):
            yield from case_files(child)


def _is_private(name: str) -> bool:
    return name.startswith(("_", "."))
