"""Recognising the files that we write, so that an output never overwrites anything else."""

import codecs
import gzip
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

from conformance.data.errors import InputError
from conformance.data.files import is_stream

_HEAD = 4096  # bytes


@dataclass(frozen=True)
class Kind:
    """A kind of file that we write."""

    name: str
    start: str  # a regular expression for how such a file begins, from any release


_FORMAT = r'\s*\{\s*"format":\s*\d+,\s*'

JSON = Kind("a JSON report", _FORMAT + '"environment":')
HTML = Kind("an HTML report", r"<!doctype html>[\s\S]*<title>fx-conformance: ")
MARKDOWN = Kind("a Markdown report", "### fx-conformance: ")
JUNIT = Kind("a JUnit report", r'<\?xml .*\?>\s*<testsuites>\s*<testsuite name="fx-conformance ')
DIFF_JSON = Kind("a JSON diff", _FORMAT + '"old":')
DIFF_MARKDOWN = Kind("a Markdown diff", r"## From torch \S+( at \S+)? \([\w ]+\) to torch ")
UPDATE = Kind("the summary of an update", rf"({DIFF_MARKDOWN.start}|## Snapshots of torch \S+ \()")
TRACE = Kind("a trace", r'\{"annotatedBy":"fx-conformance"')
SCRIPT = Kind("a reproducer", r"# Fails on torch \S+, [\w ]+: ")


def require_replaceable(path: Path, kind: Kind) -> None:
    """Raise unless writing to `path` loses nothing but an earlier file of this kind."""
    try:
        if is_stream(path) or not path.exists():
            return
        is_gzipped = kind is TRACE and path.suffix == ".gz"
        with gzip.open(path) if is_gzipped else path.open("rb") as file:
            head = file.read(_HEAD).removeprefix(codecs.BOM_UTF8)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        head = b"something else"
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    if head and not re.match(kind.start, head.decode(errors="replace")):
        raise InputError(
            f"{path} exists and is not {kind.name} of fx-conformance; "
            "name another file, or delete it first"
        )
