"""Following a page of the manual as a reader would: block by block, in a shell."""

import doctest
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from manual import blocks, commands_in

# The build of torch, and the seconds that something took.
_VARYING = re.compile(r"\+(cpu|cu\d+)\b|\b[\d.]+ ?s\b")
_LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@dataclass
class Reader:
    folder: Path
    variables: dict
    checkout: str = "~/pytorch"  # what stands in for the reader's checkout of torch

    def follow(self, page):
        """Save the page's files and run its commands, and compare what they print with the page."""
        for block in blocks(page):
            self.save(block)
            for command in commands_in(block):
                if command.is_run:
                    printed = self.run(command.text, command.status)
                    assert command.output is None or is_shown_as(printed, command.output), printed

    def save(self, block):
        """Save a block whose first line is a comment that names a file."""
        if named := re.match(r"# (\S+\.(py|toml))\n", block.content):
            file = self.folder / named[1]
            file.parent.mkdir(exist_ok=True)
            file.write_text(block.content, encoding="utf-8")

    def run(self, command, status=0):
        ran = subprocess.run(
            ["bash", "-c", command.replace("~/pytorch", self.checkout)],
            cwd=self.folder,
            env=self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert ran.returncode == status, f"{command}\n{ran.stdout}"
        return ran.stdout


def is_shown_as(printed, shown):
    """Whether the page shows what was printed. There, `...` stands for any text."""
    shown, printed = (_VARYING.sub("", text) for text in (shown, printed))
    return doctest.OutputChecker().check_output(shown, printed, _LOOSELY)
