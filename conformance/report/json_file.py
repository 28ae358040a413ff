"""Reading and writing the JSON report."""

from pathlib import Path
from typing import Annotated

import msgspec

from conformance.data.errors import InputError
from conformance.data.files import read_text
from conformance.data.results import REPORT_FORMAT, Report

LARGEST_REPORT = 1 << 30  # bytes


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
