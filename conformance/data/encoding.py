"""Making a cell fit for JSON."""

import json
import re

import msgspec

from conformance.data.results import Cell

_SURROGATE = re.compile("[\ud800-\udfff]")


def encodable(cell: Cell) -> Cell:
    """With lone surrogates spelled out. Python's text can hold them, but UTF-8 cannot."""
    try:
        msgspec.json.encode(cell)
    except UnicodeEncodeError:
        text = json.dumps(msgspec.to_builtins(cell), ensure_ascii=False)
        spelled = _SURROGATE.sub(lambda match: rf"\\u{ord(match[0]):x}", text)
        return msgspec.convert(json.loads(spelled), Cell)
    return cell
