"""Reading files as editors save them, writing them atomically, and locking their folders."""

import io
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import msgspec

from conformance.basics.errors import InputError

T = TypeVar("T")

# A byte-order mark, or else the zero byte that goes with each ASCII character.
_UTF_16 = re.compile(rb"\xff\xfe|\xfe\xff|([^\0]\0){2}|(\0[^\0]){2}")


def read_text(path: Path) -> str:
    """Read UTF-8 text, with or without a byte-order mark, and with any kind of line end."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_source(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def read_source(path: Path) -> bytes:
    """Read a file's bytes, and refuse UTF-16.

    They are not decoded, since a Python file may declare its own encoding.
    """
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if _UTF_16.match(data):
        raise InputError(f"{path}: not UTF-8 text, but UTF-16; save it as UTF-8")
    return data


def read_toml(path: Path, kind: type[T]) -> T:
    """Read a TOML file into the struct `kind`, or raise an InputError that names the file."""
    try:
        return msgspec.convert(tomllib.loads(read_text(path)), kind)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: {error}") from None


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
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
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
