"""Paths as a reader wants them: from the package's parent, or from the current folder."""

import os
import re
from pathlib import Path

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_INSTALLED_IN_TEXT = re.compile(r"(?<![^\s\"'(])/[^\s\"']*/(?:site|dist)-packages/")


def is_installed(file: str) -> bool:
    return bool(_INSTALLED.match(file))


def short_path(file: str) -> str:
    """A file that is in neither keeps its whole path, since no other would lead to it."""
    return _INSTALLED.sub("", file).removeprefix(_here())


def with_short_paths(text: str) -> str:
    return re.sub(rf"(?<![^\s\"'(]){re.escape(_here())}", "", _INSTALLED_IN_TEXT.sub("", text))


def _here() -> str:
    return f"{Path.cwd()}{os.sep}"
