"""The versions of the snapshot format. Two texts are compared in the older of their formats.

To add a kind of row or note, add a format to `_ADDED`, with a pattern that matches it.
"""

import re

# By format: what it holds that the format before it does not.
_ADDED = {
    2: re.compile(
        r"^!! .*\n|  !! rejected by [^`'\n]*$|^== (to_aot|from_aot|to_inductor) ==\n(.+\n)+\n",
        re.MULTILINE,
    ),
}
SNAPSHOT_FORMAT = max(_ADDED)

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
    for added in sorted((each for each in _ADDED if each > number), reverse=True):
        text = _ADDED[added].sub("", text)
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
