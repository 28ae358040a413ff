"""Shortening paths for display: from an installed package's parent, or from the current folder."""

import os
import re
from pathlib import Path

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_INSTALLED_IN_TEXT = re.compile(r"(?<![^\s\"'(])/[^\s\"']*/(?:site|dist)-packages/")


def is_installed(file: str) -> bool:
    return bool(_INSTALLED.match(file))


def short_path(file: str) -> str:
    """Shorten a path in site-packages or in the current folder. Any other stays whole."""
    return _INSTALLED.sub("", file).removeprefix(_here())


def with_short_paths(text: str) -> str:
    """Shorten every path in a text, as `short_path` does."""
    return re.sub(rf"(?<![^\s\"'(]){re.escape(_here())}", "", _INSTALLED_IN_TEXT.sub("", text))


def _here() -> str:
    return f"{Path.cwd()}{os.sep}"
