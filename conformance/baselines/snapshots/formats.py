"""The syntax of a snapshot's text, and the versions of its format.

    # format 3
    == joint ==
    graph forward
      sin = aten.sin.default(input[0]): float32[3]  !! rejected by annotations

    == reloaded ==
    the same as joint
    !! but sin = aten.sin.default(input[0]): float32[3]

Each format holds more than the one before it. An old text cannot be migrated upward, since it does
not say what the later rules would have rejected. So two texts are compared in the older format.
"""

import re
from collections.abc import Collection, Iterable

from conformance.judge.fields import all_fields

SAME_AS, BUT = "the same as ", "!! but "
_MARK = "  !! rejected by "
_HEADER = re.compile(r"# format (\d+)\n")


def current_format() -> int:
    return max(field.since_format or 1 for field in all_fields().values())


def rules_added_after(number: int) -> set[str]:
    """Return the rules of which this format knows nothing."""
    since = {name: field.since_format for name, field in all_fields().items()}
    return {name for name, first in since.items() if first is None or first > number}


def with_header(text: str, number: int | None = None) -> str:
    """Put the number of the format above the text, by default the current one.

    Each text has its own, since a folder's cells and releases are recorded one by one.
    """
    return text if number == 1 else f"# format {number or current_format()}\n{text}"


def format_of(text: str) -> int:
    header = _HEADER.match(text)
    return int(header[1]) if header else 1


def add_mark(row: str, rules: Iterable[str] | None) -> str:
    """Return the row with the names of the rules that reject it, if any do."""
    names = ", ".join(sorted(rules or ()))
    return f"{row}{_MARK}{names}" if names else row


def split_mark(row: str) -> tuple[str, list[str]]:
    """Return the row without its mark, and the rules that the mark names."""
    text, mark, names = row.rpartition(_MARK)
    is_quoted = "`" in names or "'" in names  # the words are in a source line, or in a string
    return (text, names.split(", ")) if mark and not is_quoted else (row, [])


def split_stages(text: str) -> dict[str, list[str]]:
    """Return the rows under each title, by stage. Those above the first title are under ""."""
    rows: list[str] = []
    stages = {"": rows}
    for row in text.removesuffix("\n").split("\n"):
        if row.startswith("== ") and row.endswith(" =="):
            rows = stages.setdefault(row[3:-3], [])
        else:
            rows.append(row)
    return stages


def in_format(text: str, number: int) -> str:
    """Convert the text to an earlier format, by leaving out what later ones added."""
    if number >= format_of(text):
        return text
    stages = {
        name: [_unmark(row, number) for row in rows]
        for name, rows in split_stages(text.partition("\n")[2]).items()
    }
    lines = []
    for name, rows in stages.items():
        if _has_stage(number, name, stages):
            # A row that only a later rule set apart from the earlier stage is no exception now.
            same = stages.get(rows[0].removeprefix(SAME_AS), []) if rows else []
            needless = {BUT + row.strip() for row in same}
            lines += [f"== {name} =="] if name else []
            lines += (row for row in rows if row not in needless)
    return with_header("".join(f"{line}\n" for line in lines), number)


def _unmark(row: str, number: int) -> str:
    """Return the row with only the marks that this format has. Format 1 has none."""
    text, rules = split_mark(row)
    return add_mark(text, set(rules) - rules_added_after(number)) if rules and number > 1 else text


def _has_stage(number: int, stage: str, stages: Collection[str]) -> bool:
    """Whether this format recorded the stage. Format 2 and 3 each see further behind a backend."""
    if stage in ("to_aot", "from_aot", "to_inductor"):
        return number >= 2
    return number >= 3 or not (stage in ("post_grad", "kernels") and "compiled" in stages)


def in_common_format(first: str, second: str) -> tuple[str, str]:
    """Convert both texts to the earlier of their formats."""
    number = min(format_of(first), format_of(second))
    return in_format(first, number), in_format(second, number)


def agree(first: str | None, second: str | None) -> bool:
    """Whether two texts are equal in the earlier of their formats."""
    if first is None or second is None:
        return first == second
    return len(set(in_common_format(first, second))) == 1
