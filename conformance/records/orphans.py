"""Files in a snapshot folder that no cell reads. No case is imported to find them."""

import ast
from collections.abc import Iterable
from pathlib import Path

from conformance.basics.errors import InputError
from conformance.records.snapshots.environments import ENVIRONMENTS_FILE, read_recorded
from conformance.records.suite import Suite
from conformance.spec.pipelines import DEFAULT_PIPELINES, PROBE


def find_orphans(suite: Suite, folder: Path) -> dict[Path, str]:
    """Each orphan, with why it is one."""
    recorded = read_recorded(folder)
    if recorded is None:
        raise InputError(f"{folder} is no snapshot folder: it has no {ENVIRONMENTS_FILE}")
    cases = {suite.case_id(file): written_pipelines(file) for file in suite.files()}
    if not cases:
        raise InputError(f"no case files in {suite.root}")
    slots = {"", *map(str, recorded.slots)}

    def reason(path: Path) -> str | None:
        case = path.parent.relative_to(folder).as_posix()
        pipeline, _, slot = path.stem.partition(".")
        if path.suffix != ".txt":
            return "left by an interrupted update"
        if case not in cases:
            return f"there is no case {case}"
        if (pipelines := cases[case]) is not None and pipeline not in pipelines:
            return f"{case} does not run {pipeline}"
        return None if slot in slots else f"{slot} is not in {ENVIRONMENTS_FILE}"

    files = sorted([*folder.rglob("*.txt"), *folder.rglob(".*.tmp")])
    return {path: why for path in files if path.is_file() and (why := reason(path))}


def prune(orphans: Iterable[Path], folder: Path) -> None:
    for path in orphans:
        path.unlink()
        for parent in path.parents:
            if parent == folder or any(parent.iterdir()):
                break
            parent.rmdir()


def written_pipelines(file: Path) -> tuple[str, ...] | None:
    """The pipelines as the file spells them out. None if only running it would tell."""
    try:
        statements = ast.parse(file.read_bytes()).body
    except (SyntaxError, ValueError):
        return None
    for statement in reversed(statements):
        match statement:
            case ast.Assign(targets=[ast.Name(id="case")], value=value):
                return _pipelines(value)
    return None


def _pipelines(value: ast.expr) -> tuple[str, ...] | None:
    match value:
        case ast.Call(func=ast.Name(id="Probe")):
            return (PROBE,)
        case ast.Call(func=ast.Name(id="Case"), keywords=keywords):
            given = {keyword.arg: keyword.value for keyword in keywords}
            if "pipelines" not in given:
                return None if None in given else DEFAULT_PIPELINES  # None is a `**`
            try:
                return tuple(ast.literal_eval(given["pipelines"]))
            except (ValueError, TypeError):
                return None
    return None
