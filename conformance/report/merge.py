"""Merging the reports of a run's shards into one."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from conformance.data.errors import InputError
from conformance.data.pipelines import in_order
from conformance.data.results import Report, Shard

PathAndReport = tuple[Path, Report]

_LISTED = 10  # missing shards


def merge_reports(reports: Sequence[PathAndReport]) -> Report:
    """Merge the shards of one run, which must each be there once.

    A single report that is no shard is returned as it is.
    """
    first = reports[0][1]
    if len(reports) == 1 and first.shard is None:
        return first
    _require_one_run(reports)
    _require_each_once(reports)
    cells = [cell for _, report in reports for cell in report.cells]
    for (case, pipeline), count in Counter((cell.case, cell.pipeline) for cell in cells).items():
        if count > 1:
            raise InputError(f"the shards overlap: {case} [{pipeline}] is there {count} times")
    order = in_order(cell.pipeline for cell in cells)
    return replace(
        first,
        cells=tuple(sorted(cells, key=lambda cell: (cell.case, order.index(cell.pipeline)))),
        partial=any(report.partial for _, report in reports),
        filtered=any(report.filtered for _, report in reports),
        shard=None,
        defects=dict(sorted(item for _, report in reports for item in report.defects.items())),
    )


def _shard(path: Path, report: Report) -> Shard:
    if report.shard is None:
        raise InputError(f"{path}: not a shard; only the parts of one `--shard` run can be merged")
    if not 1 <= report.shard.index <= report.shard.count:
        raise InputError(f"{path}: there is no shard {report.shard.index}/{report.shard.count}")
    return report.shard


def _require_one_run(reports: Sequence[PathAndReport]) -> None:
    seen: dict[str, tuple[Path, object]] = {}
    for path, report in reports:
        shard, environment = _shard(path, report), report.environment
        facts = {
            "torch": environment.torch_text,
            "Python": environment.python,
            "device": environment.device_text,
            "number of shards": shard.count,
        }
        if shard.selection:  # unknown to a shard that got no cell, or whose workers all died
            facts["selection of cells"] = shard.selection
        for what, value in facts.items():
            other, expected = seen.setdefault(what, (path, value))
            if value != expected:
                raise InputError(
                    f"{other} and {path} are from different runs: "
                    f"the {what} is {expected} in one and {value} in the other"
                )


def _require_each_once(reports: Sequence[PathAndReport]) -> None:
    count = _shard(*reports[0]).count
    paths: dict[int, Path] = {}
    for path, report in reports:
        index = _shard(path, report).index
        if index in paths:
            raise InputError(f"shard {index}/{count} is given twice: {paths[index]} and {path}")
        paths[index] = path
    if len(paths) < count:
        candidates = range(1, min(count, len(paths) + _LISTED) + 1)
        missing = [f"{index}/{count}" for index in candidates if index not in paths]
        more = ["..."] if len(paths) + len(missing) < count else []
        raise InputError(f"missing shards: {', '.join([*missing, *more])}")
