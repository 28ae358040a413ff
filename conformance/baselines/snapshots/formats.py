"""The versions of the snapshot format. Two texts are compared in the older of their formats.

To add a kind of row, a note or a rule, add a format to `_REMOVING`, with a function that takes that
out of a text.
"""

import re
from collections.abc import Callable
from functools import partial

_MARKS_AND_BACKEND_STAGES = re.compile(
    r"^!! .*\n|  !! rejected by [^`'\n]*$|^== (to_aot|from_aot|to_inductor) ==\n(.+\n)+\n",
    re.MULTILINE,
)
_INDUCTOR_BEHIND_A_BACKEND = re.compile(
    r"^== (post_grad|kernels) ==\n(.+\n)+\n(?=(?s:.*)^== compiled ==)", re.MULTILINE
)
_MARK = re.compile(r"  !! rejected by ([^`'\n]*)$", re.MULTILINE)
_STAGE = re.compile(r"^== (.*) ==\n((?:.+\n)*)", re.MULTILINE)
RULES_OF_FORMAT_3 = {
    *("checkpoint_policy", "fake_value", "kernel_nodes", "original_aten", "provenance_sources"),
    *("signature", "symbolic_sizes", "tensor_meta", "unbacked_bindings"),
}


def _without_rules(rules: set[str], text: str) -> str:
    """Take these rules out of a text's marks, and then the rows that only they set apart."""

    def mark(match: re.Match[str]) -> str:
        others = [each for each in match[1].split(", ") if each not in rules]
        return f"  !! rejected by {', '.join(others)}" if others else ""

    def stage(match: re.Match[str]) -> str:
        first, *rows = match[2].splitlines(keepends=True) or [""]
        same = bodies.get(first.removeprefix("the same as ").strip(), "").splitlines()
        usual = {f"!! but {row.strip()}\n" for row in same}
        return f"== {match[1]} ==\n{first}{''.join(row for row in rows if row not in usual)}"

    text = _MARK.sub(mark, text)
    bodies = dict(_STAGE.findall(text))
    return _STAGE.sub(stage, text)


# By format: how to take out what it holds, and the format before it does not.
_REMOVING: dict[int, Callable[[str], str]] = {
    2: partial(_MARKS_AND_BACKEND_STAGES.sub, ""),
    3: lambda text: _INDUCTOR_BEHIND_A_BACKEND.sub("", _without_rules(RULES_OF_FORMAT_3, text)),
}
SNAPSHOT_FORMAT = max(_REMOVING)

_HEADER = re.compile(r"# format (\d+)\n")


def with_header(text: str, number: int = SNAPSHOT_FORMAT) -> str:
    """Put the number of the format above the text.

    Each text has its own, since a folder's cells and releases are recorded one by one.
    """
    return f"# format {number}\n{text}" if number > 1 else text


def format_of(text: str) -> int:
    header = _HEADER.match(text)
    return int(header[1]) if header else 1


def in_format(text: str, number: int) -> str:
    """Convert the text to an earlier format, by removing what later ones added."""
    if number >= format_of(text):
        return text
    text = text.partition("\n")[2]
    for added in sorted((each for each in _REMOVING if each > number), reverse=True):
        text = _REMOVING[added](text)
    return with_header(text, number)


def comparable(first: str, second: str) -> tuple[str, str]:
    """Convert both texts to the earlier of their formats."""
    number = min(format_of(first), format_of(second))
    return in_format(first, number), in_format(second, number)


def agree(first: str | None, second: str | None) -> bool:
    """Whether two texts are equal in the earlier of their formats."""
    if first is None or second is None:
        return first == second
    return len(set(comparable(first, second))) == 1
