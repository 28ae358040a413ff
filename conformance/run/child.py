"""The child's side of a `Process`: it joins its group, runs functions and sends their results."""

import faulthandler
import logging
import os
import pickle
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO, Any, NoReturn

import psutil

from conformance.data.messages import listening
from conformance.torch_internals.roomy_stack import call_on_roomy_stack

_SPAWNED = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as m; m._serve_spawned()"

# The inputs of this process's guards, each of which would otherwise wait for the fork to end too.
closed_in_forks: set[IO[bytes]] = set()


@dataclass(frozen=True)
class Group:
    """A child's process group, and the files for its output and for the stack of a crash."""

    id: int
    output: Path
    stack: Path


@dataclass(frozen=True)
class Result:
    value: Any


def fork(work: Callable[[], object], group: Group) -> tuple[psutil.Process, Connection]:
    ours, theirs = Pipe()
    _flush()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # see forking.py
        pid = os.fork()
    if not pid:
        ours.close()
        _serve(work, theirs, group)
    theirs.close()
    return psutil.Process(pid), ours


def spawn(work: Callable[[], object], group: Group) -> tuple[psutil.Process, Connection]:
    # Pickled apart, so that the child has joined its group before it imports what the work needs.
    pickled = pickle.dumps(work)
    ours, theirs = Pipe()
    flags = ["-B"] if sys.dont_write_bytecode else []
    command = [sys.executable, *flags, "-c", _SPAWNED, str(theirs.fileno()), *map(str, sys.path)]
    with theirs:
        process = psutil.Popen(command, pass_fds=[theirs.fileno()])
    send(ours, (pickled, group))
    return process, ours


def send(pipe: Connection, message: object) -> None:
    """Send by plain pickle. Under `pipe.send`, torch would pass tensors through shared memory."""
    pickled = pickle.dumps(message)
    _flush()
    with suppress(OSError):  # the other end has died, which the next read shows
        pipe.send_bytes(pickled)


def _serve_spawned() -> NoReturn:
    pipe = Connection(int(sys.argv[1]))
    del sys.argv[1:]
    pickled, group = pickle.loads(pipe.recv_bytes())
    _serve(lambda: pickle.loads(pickled)(), pipe, group)


def _serve(work: Callable[[], object], pipe: Connection, group: Group) -> NoReturn:
    status = 1
    try:
        _join(group)
        _remove_pytest_handlers()
        with listening(object, partial(send, pipe)):
            while True:
                send(pipe, Result(call_on_roomy_stack(work)))
                work = pickle.loads(pipe.recv_bytes())
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(status)  # never back into the parent's code, or into its exit handlers


def _join(group: Group) -> None:
    """Join the process group, and send all output to its files."""
    import resource  # only POSIX has it

    os.setpgid(0, group.id)
    while closed_in_forks:
        closed_in_forks.pop().close()
    output = os.open(group.output, os.O_WRONLY | os.O_APPEND)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout = sys.stderr = os.fdopen(output, "w", 1, "utf-8", "backslashreplace")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file is as large as torch
    stack = os.open(group.stack, os.O_WRONLY | os.O_APPEND)
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack, all_threads=False, chain=True)


def _remove_pytest_handlers() -> None:
    """Remove pytest's log handlers and warning filters, which can turn a message into an error."""
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger):
            for handler in list(logger.handlers):
                if handler.__module__.startswith("_pytest."):
                    logger.removeHandler(handler)
    warnings.resetwarnings()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()
