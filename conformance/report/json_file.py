"""The JSON report: writing it, reading it, and merging those of a run's shards."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from conformance.data.errors import InputError
from conformance.data.files import read_text
from conformance.data.results import REPORT_FORMAT, Report, Shard, sort_cells

LARGEST_REPORT = 1 << 30  # bytes
_LISTED = 10  # missing shards

PathAndReport = tuple[Path, Report]


class _Versioned(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]


def to_json(report: Report) -> bytes:
    return msgspec.json.encode(report) + b"\n"


def read_report(path: Path) -> Report:
    if path.is_file() and path.stat().st_size > LARGEST_REPORT:
        raise InputError(f"{path}: larger than {LARGEST_REPORT >> 20} MB, the limit for a report")
    text = read_text(path)
    try:
        version = msgspec.json.decode(text, type=_Versioned).format
        if version > REPORT_FORMAT:
            raise InputError(f"{path}: report format {version} needs a newer fx-conformance")
        return msgspec.json.decode(text, type=Report)
    except (msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{path}: not a conformance report: {error}") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: cut short, or not JSON: {error}") from None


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
    for name, count in Counter(cell.name for cell in cells).items():
        if count > 1:
            raise InputError(f"the shards overlap: {name} is there {count} times")
    ratings = {slug: rating for _, report in reports for slug, rating in report.ratings.items()}
    return replace(
        first,
        cells=sort_cells(cells),
        partial=any(report.partial for _, report in reports),
        filtered=any(report.filtered for _, report in reports),
        shard=None,
        defects=dict(sorted(item for _, report in reports for item in report.defects.items())),
        ratings=dict(sorted(ratings.items())),
    )


def _require_shard(path: Path, report: Report) -> Shard:
    if report.shard is None:
        raise InputError(f"{path}: not a shard; only the parts of one `--shard` run can be merged")
    if not 1 <= report.shard.index <= report.shard.count:
        raise InputError(f"{path}: there is no shard {report.shard.index}/{report.shard.count}")
    return report.shard


def _require_one_run(reports: Sequence[PathAndReport]) -> None:
    seen: dict[str, tuple[Path, object]] = {}
    for path, report in reports:
        shard, environment = _require_shard(path, report), report.environment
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
    count = _require_shard(*reports[0]).count
    paths: dict[int, Path] = {}
    for path, report in reports:
        index = _require_shard(path, report).index
        if index in paths:
            raise InputError(f"shard {index}/{count} is given twice: {paths[index]} and {path}")
        paths[index] = path
    if len(paths) < count:
        candidates = range(1, min(count, len(paths) + _LISTED) + 1)
        missing = [f"{index}/{count}" for index in candidates if index not in paths]
        more = ["..."] if len(paths) + len(missing) < count else []
        raise InputError(f"missing shards: {', '.join([*missing, *more])}")
