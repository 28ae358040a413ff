"""Reading files as editors save them, and writing them so that nothing of the user's is lost."""

import io
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib.util import decode_source, find_spec
from itertools import count
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import tomlkit

from conformance.data.errors import InputError

T = TypeVar("T")

# A byte-order mark, or else the zero byte that goes with each ASCII character.
_UTF_16 = re.compile(rb"\xff\xfe|\xfe\xff|([^\0]\0){2}|(\0[^\0]){2}")


def read_text(path: Path) -> str:
    """Read UTF-8 text, with or without a byte-order mark, and with any kind of line end."""
    return _decode(path, read_bytes(path))


def read_source(path: Path) -> bytes:
    """Read a Python file's bytes, and raise unless they are UTF-8 or declare their encoding."""
    data = read_bytes(path)
    with suppress(SyntaxError, UnicodeDecodeError):
        if "\0" not in decode_source(data):
            return data
    _decode(path, data)  # raises our message, as Python's own names no remedy
    return data


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _decode(path: Path, data: bytes) -> str:
    if _UTF_16.match(data):
        raise InputError(f"{path}: not UTF-8 text, but UTF-16; save it as UTF-8")
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = len(error.object[: error.end].splitlines())
        raise InputError(
            f"{path}: not UTF-8 text: line {line} has the byte {error.object[error.start]:#x}, "
            "as in Windows-1252 (cp1252) or Latin-1; save it as UTF-8"
        ) from None


# A file with a `format` is read twice, and known_defects.toml is long.
_parse_toml = lru_cache(maxsize=1)(tomllib.loads)


def read_toml(path: Path, kind: type[T]) -> T:
    """Read a TOML file into the struct `kind`, or raise an InputError that names the file."""
    try:
        return msgspec.convert(_parse_toml(read_text(path)), kind)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: {error}") from None


class _Versioned(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)] = 1


def read_format(path: Path, newest: int) -> int:
    """Return the `format` of a TOML file, and raise if it is later than `newest`.

    Call this first: a newer file has keys that `read_toml` would refuse as misspelt.
    """
    if (number := read_toml(path, _Versioned).format) > newest:
        raise InputError(f"{path}: format {number} needs a newer fx-conformance")
    return number


def edit_toml(path: Path, values: Mapping[str, Any], header: str) -> None:
    """Set these values in a TOML file, and keep its comments. A new file begins with `header`."""
    document = tomlkit.parse(read_text(path) if path.exists() else header)
    _assign(document, values)
    write_atomically(path, document.as_string())


def _assign(table: MutableMapping[str, Any], values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        if isinstance(value, dict) and key in table:
            # tomlkit appends a new key, so the keys after the first that differs are set anew.
            kept = os.path.commonprefix([list(table[key]), list(value)])  # noqa: RUF071
            for stale in list(table[key])[len(kept) :]:
                del table[key][stale]
            _assign(table[key], value)
        elif table.get(key) != value:
            table[key] = value


def is_stream(path: Path) -> bool:
    """Whether the path is a pipe, a device or an open descriptor such as /dev/stdout.

    A stream is written to, and never replaced.
    """
    return _descriptor(path) is not None or (path.exists() and not path.is_file())


def _descriptor(path: Path) -> int | None:
    """Return the file descriptor that a path such as /dev/stdout or /dev/fd/3 stands for."""
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", str(path))
    return int(numbered[1]) if numbered else {"/dev/stdout": 1, "/dev/stderr": 2}.get(str(path))


def _write_stream(path: Path, data: bytes) -> None:
    descriptor = _descriptor(path)
    sys.stdout.flush()
    # Opening it by name would empty a file that the shell has redirected it to.
    with path.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb") as stream:
        stream.write(data)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write a file so that no crash leaves half of it. A stream is written to directly."""
    data = _encode(content)
    try:
        if is_stream(path):
            _write_stream(path, data)
            return
        target = path.resolve()  # a link stays a link
        temporary = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.write_bytes(data)
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _encode(content: str | bytes) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def write_without_loss(
    path: Path, content: str | bytes, supersedes: Callable[[Path], bool] = lambda _file: False
) -> Path:
    """Write to the first of `a.txt`, `a.2.txt`, ... at which nothing is lost, and return it.

    That is a free name, a file with the same content, or one that the content `supersedes`. Every
    file whose name the user did not choose is written this way, apart from a snapshot folder's.
    """
    data, target, numbers = _encode(content), path, count(2)
    while os.path.lexists(target):
        if target.is_file() and (read_bytes(target) == data or supersedes(target)):
            break
        target = path.with_stem(f"{path.stem}.{next(numbers)}")
    write_atomically(target, data)
    return target


def write_with_backup(path: Path, content: str | bytes) -> None:
    """Write a file that users go on to edit. If it holds another text, keep that in `NAME.bak`."""
    old = read_bytes(path) if path.exists() and not is_stream(path) else b""
    if old not in (b"", _encode(content)):
        backup = write_without_loss(path.with_name(f"{path.name}.bak"), old)
        print(f"the earlier {path} is kept as {backup}", file=sys.stderr)
    write_atomically(path, content)


@contextmanager
def folder_lock(folder: Path, *, shared: bool = False) -> Iterator[None]:
    """Hold an exclusive or shared lock on a folder.

    The lock is on the folder itself, so a reader leaves no file in it and needs no right to write.
    """
    if find_spec("fcntl") is None:  # Windows, where no cell runs beside us
        yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)
