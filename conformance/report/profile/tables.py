"""The time of the kernels by line, by module and by annotation, and what is to be said of it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from conformance.data.annotations import annotation_text
from conformance.data.trace import Frame
from conformance.report.profile.matching import Timed
from conformance.report.profile.origins import Origin
from conformance.report.tables import Table
from conformance.report.wording import join_names, shorten_path

_COLUMNS = ("total", "forward", "backward", "shared")


def _name_line(frame: Frame) -> str:
    return f"{shorten_path(frame.file)}:{frame.line}  {frame.text}"


_GROUPINGS: dict[str, Callable[[Origin], list[str]]] = {
    "line": lambda origin: list(map(_name_line, origin.lines)),
    "module": lambda origin: list(origin.modules),
    "annotation": lambda origin: [annotation_text(k) if k else "" for k in origin.annotations],
}


def tabulate_times(kernels: Sequence[Timed], limit: int | None) -> Iterator[Table]:
    """Yield the three tables. Each adds up to the whole time, and names at most `limit` rows."""
    whole = sum(kernel.microseconds for kernel in kernels)
    for what, list_names in _GROUPINGS.items():
        times: dict[str | None, Counter[str]] = defaultdict(Counter)
        for kernel in kernels:
            names = (list_names(kernel.origin) or [""]) if kernel.origin.lines else [None]
            columns = ["total", kernel.phase, *(["shared"] if len(names) > 1 else [])]
            for name in names:
                times[name].update(dict.fromkeys(columns, kernel.microseconds / len(names)))
        unknown = times.pop(None, Counter())
        rows = sorted(times.items(), key=lambda row: -row[1]["total"])
        if rest := [time for _, time in rows[limit:]] if limit else []:
            rows[limit:] = [(f"{len(rest)} more, which -v lists", sum(rest, Counter()))]
        cells = [
            [*_format_times(time, whole), name or f"(no {what})"]
            for name, time in [*rows, ("(not attributed)", unknown)]
        ]
        yield Table(f"Milliseconds by {what}", ["", *_COLUMNS, what], cells)


def _format_times(time: Counter[str], whole: float) -> list[str]:
    width = len(f"{whole / 1000:.3f}")
    numbers = (f"{time[column] / 1000:{max(width, len(column))}.3f}" for column in _COLUMNS)
    return [f"{_percent(time['total'], whole):>6}", *numbers]


def _percent(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else "-"


def describe_times(kernels: Sequence[Timed]) -> Iterator[str]:
    """Say how much was attributed, why the rest was not, and where torch says otherwise."""
    for phase in ("forward", "backward"):
        if own := [kernel for kernel in kernels if kernel.phase == phase]:
            whole = sum(kernel.microseconds for kernel in own)
            known = _percent(sum(k.microseconds for k in own if k.origin.lines), whole)
            yield f"Attributed {known} of the {whole / 1000:.3f} ms of the {phase} kernels."
    if any(len(kernel.origin.lines) > 1 for kernel in kernels):
        yield "A fused kernel's time is split evenly among its lines; `shared` sums those parts."
    remarks = defaultdict(list)
    for kernel in kernels:
        if kernel.why_unknown:
            remarks["Not attributed", kernel.why_unknown].append(kernel)
        for dispute in kernel.origin.disputes:
            remarks["torch disagrees", dispute].append(kernel)
    for (heading, why), some in remarks.items():
        time = sum(kernel.microseconds for kernel in some) / 1000
        names = join_names((kernel.name for kernel in some), 2)
        yield f"{heading}: {why}. That is {time:.3f} ms{names and ', in '}{names}."
