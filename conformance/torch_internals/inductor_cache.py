"""Keeping half-written files out of Inductor's cache, which is also the user's.

Inductor has the compiler write straight into the cache, and takes any file there for finished. So
a linker that is stopped leaves an empty library, and every later `torch.compile` of that kernel
fails.

`python inductor_cache.py SCRIPT` runs a script with the same protection. That Python may lack this
package, so this file imports nothing from it.
"""

import re
import runpy
import shlex
import sys
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path

_DAMAGED = re.compile(
    r"(/[^:\n]+\.so): (?:file too short|invalid ELF header|cannot read file data)"
)


def compile_atomically() -> None:
    """Make what Inductor builds in this process appear under its name only when it is whole."""
    from torch._inductor import cpp_builder

    cpp_builder.run_compile_cmd = partial(_compile_and_rename, cpp_builder.run_compile_cmd)


def _compile_and_rename(run: Callable[[str, str], None], cmd_line: str, cwd: str) -> None:
    words = shlex.split(cmd_line)
    at = words.index("-o") + 1
    target = Path(cwd, words[at])
    # `cwd` is a scratch folder beside the target, which the next build of that target removes.
    unfinished = Path(cwd, f"{uuid.uuid4().hex}{target.suffix}").absolute()
    words[at] = str(unfinished)
    run(shlex.join(words), cwd)
    unfinished.replace(target)


def damaged_file(error: str) -> str | None:
    """Return the library that an error's text shows to be cut short or overwritten, if any."""
    match = _DAMAGED.search(error)
    return match[1] if match else None


if __name__ == "__main__":
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).parent)
    compile_atomically()
    runpy.run_path(sys.argv[0], run_name="__main__")
