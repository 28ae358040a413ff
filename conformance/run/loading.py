"""Importing a case file or a user's function, with a short message for all that can go wrong."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.machinery import (
    EXTENSION_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    SourceFileLoader,
)
from pathlib import Path
from types import CodeType, ModuleType

from conformance.baselines.syntax import read_syntax
from conformance.capture.plan import pipelines_of, validate
from conformance.data.case import Case, Probe
from conformance.data.errors import InputError, UnsupportedError, unknown
from conformance.data.files import read_source
from conformance.data.pipelines import PROBE
from conformance.data.plain import Plain

_PROJECT_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")


class Description(Plain, frozen=True):
    """What a run has to know about a case file before it runs any of its cells."""

    pipelines: tuple[str, ...] = ()
    summary: str = ""
    tags: tuple[str, ...] = ()
    error: str | None = None
    any_pipeline: bool = False  # it names none, so `--pipeline` can add others to the defaults
    distributed: bool = False  # it has a mesh


class _UncachedLoader(SourceFileLoader):
    """A loader that writes no bytecode, which would litter the user's folders."""

    def get_code(self, fullname: str) -> CodeType | None:
        read_source(Path(self.path))  # Python's own message for UTF-16 names no file
        return super().get_code(fullname)

    def set_data(self, *_args: object, **_kwargs: object) -> None:
        pass


_LOADERS = ((ExtensionFileLoader, EXTENSION_SUFFIXES), (_UncachedLoader, [".py"]))


def import_file(path: Path) -> ModuleType:
    """Import a file, under a name in `sys.modules` by which Dynamo can import it too."""
    name = f"conformance_case_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    for folder in (str(path.parent), str(path.resolve().parent)):  # at either end of a link
        if folder not in sys.path:
            sys.path.append(folder)  # last, so that no case can shadow a real module
        sys.path_importer_cache[folder] = FileFinder(folder, *_LOADERS)
    for root in map(str, import_roots(path.resolve())):
        if root not in sys.path:
            sys.path.append(root)
    exec(compile(read_source(path), str(path), "exec", dont_inherit=True), vars(module))
    return module


def import_roots(file: Path) -> Iterator[Path]:
    """The folders from which a file imports the project that it sits in, nearest first.

    They are the one above its package or its `cases`, the project's root, and `src` in that.
    """
    for folder in file.parents:
        if _is_package(folder) and not _is_package(folder.parent):
            yield folder.parent
        if any((folder / name).exists() for name in _PROJECT_MARKERS):
            yield from filter(Path.is_dir, (folder, folder / "src"))
            return
        if folder.name == "cases":
            yield folder.parent


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def load_case(path: Path, device: str) -> Case | Probe:
    """Import a case file and return its valid `case`, or raise an InputError that says why not."""
    from conformance.torch_internals.features import require
    from conformance.torch_internals.source_files import describe_exception

    try:
        module = import_file(path)
        case = _find_case(module)
        if isinstance(case, Case):
            validate(case)
    except SyntaxError as error:
        line = f":{error.lineno}" if error.lineno else ""
        raise InputError(f"{error.filename or path}{line}: SyntaxError: {error.msg}") from None
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    except (Exception, SystemExit) as error:
        # A file that imports what this torch lacks is fine, if it says that it needs it.
        if isinstance(error, ImportError | AttributeError):
            with suppress(InputError):  # a misspelt feature excuses nothing
                require(read_syntax(path).names("requires") or (), device)
        raise InputError(f"{path}: {describe_exception(error)}") from None
    return case


def _find_case(module: ModuleType) -> Case | Probe:
    case = getattr(module, "case", None)
    if case is None:
        raise InputError("no case here: assign one, as in `case = Case(model=..., inputs=...)`")
    if not isinstance(case, Case | Probe):
        raise InputError(f"`case` must be a Case or a Probe, not {type(case).__name__}")
    return case


def describe_file(path: Path, device: str) -> Description:
    """Import a case file and describe it. One that cannot run here is read from its syntax."""
    syntax = read_syntax(path)
    try:
        case = load_case(path, device)
    except InputError as error:
        return Description(error=str(error))
    except UnsupportedError:
        return Description(syntax.likely_pipelines, syntax.summary, syntax.names("tags") or ())
    if isinstance(case, Probe):
        return Description((PROBE,), syntax.summary, tuple(case.tags))
    return Description(
        pipelines_of(case),
        syntax.summary,
        tuple(case.tags),
        any_pipeline=case.pipelines is None and not (case.flows or case.backends),
        distributed=case.mesh is not None,
    )


@dataclass(frozen=True)
class NamedFunction:
    """A function named as `FILE.py:FUNCTION` or `package.module:FUNCTION`.

    It is imported when it is first called. Unlike the function, the name can always be pickled.
    """

    text: str

    def __call__(self, *arguments: object) -> object:
        return load_function(self.text)(*arguments)

    @property
    def __name__(self) -> str:
        return self.text.rpartition(":")[2]


@cache
def load_function(text: str) -> Callable[..., object]:
    """Import the function that the text names, or raise an InputError that says why not."""
    where, _, name = text.rpartition(":")
    if not where or not name:
        raise InputError(f"{text}: write FILE.py:FUNCTION or package.module:FUNCTION")
    module = _import(where)
    if not hasattr(module, name):
        public = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"{where}: {unknown('function', name, public)}")
    function: Callable[..., object] = getattr(module, name)
    if not callable(function):
        raise InputError(f"{text} must be a function, not {type(function).__name__}")
    return function


def _import(where: str) -> ModuleType:
    from conformance.torch_internals.source_files import describe_exception

    is_file = where.endswith(".py")
    if is_file and not Path(where).is_file():
        raise InputError(f"{where}: no such file")
    # As `python -m` does, so that a project's own packages are found from its folder.
    sys.path.append(str(Path.cwd()))
    try:
        return import_file(Path(where).resolve()) if is_file else importlib.import_module(where)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"importing {where} raised {describe_exception(error)}") from None
