"""Reading a Chrome trace of `torch.profiler`, and writing it back with more `args`."""

import codecs
import gzip
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw

from conformance.data.errors import InputError
from conformance.data.files import read_bytes, write_atomically

# Values stay as their bytes, since a float would round a timestamp's nanoseconds.
_read_object = msgspec.json.Decoder(dict[str, Raw]).decode


class _Args(msgspec.Struct, frozen=True, gc=False):
    correlation: Any = None  # shared by a call of the GPU's runtime and the work that it starts
    sequence: Any = msgspec.field(default=None, name="Sequence number")  # by an op and its backward


class Event(msgspec.Struct, eq=False, gc=False):
    """What we read of an event. Times are in microseconds."""

    name: str = ""
    ph: str = ""
    cat: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0
    dur: float = 0
    args: _Args = _Args()


@dataclass(frozen=True)
class ChromeTrace:
    whole: dict[str, Raw]
    events: list[Event]


def read_trace(path: Path) -> ChromeTrace:
    data = read_bytes(path)
    try:
        data = gzip.decompress(data) if path.suffix == ".gz" else data
        whole = _read_object(data.removeprefix(codecs.BOM_UTF8))
        return ChromeTrace(whole, msgspec.json.decode(whole["traceEvents"], type=list[Event]))
    except KeyError:
        raise InputError(f"{path}: not a trace of torch.profiler: it has no traceEvents") from None
    except (msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{path}: not a trace of torch.profiler: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: cut short, or not JSON in UTF-8: {error}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cut short, or not gzipped: {error}") from None


def write_trace(
    path: Path, trace: ChromeTrace, additions: Iterable[tuple[Iterable[Event], Mapping[str, Any]]]
) -> None:
    """Write the trace, in which each group of events has gained these `args`."""
    texts = msgspec.json.decode(trace.whole["traceEvents"], type=list[Raw])
    by_event = dict(zip(trace.events, texts, strict=True))
    for events, args in additions:
        for event in events:
            fields = _read_object(by_event[event])
            own = _read_object(fields.get("args", b"{}"))
            by_event[event] = Raw(msgspec.json.encode({**fields, "args": {**own, **args}}))
    # The first key tells a later run that it may replace this file.
    whole = {"annotatedBy": "fx-conformance", **trace.whole, "traceEvents": [*by_event.values()]}
    data = msgspec.json.encode(whole)
    write_atomically(path, gzip.compress(data, compresslevel=1) if path.suffix == ".gz" else data)
