"""Following a page of the manual as a reader would: block by block, in a shell."""

import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from markdown_it import MarkdownIt

# nox sessions belong to the checkout, and CI runs them. Bisecting commits builds torch.
_NOT_FOR_A_PACKAGE = re.compile(r"\bnox\b|git bisect")
_SETS_VARIABLES = re.compile(r"set -- |\w+=\S+( \w+=\S+)*$")


@dataclass
class Reader:
    folder: Path
    variables: dict
    files: dict = field(default_factory=dict)  # by a block's language, where such blocks go in turn
    ran: list = field(default_factory=list)
    _settings: list = field(default_factory=list)

    def follow(self, page):
        for block in MarkdownIt().parse(page.read_text(encoding="utf-8")):
            if block.info == "sh":
                self._run_all(block.content)
            elif block.info == "console":
                self._run_as_shown(block.content)
            elif block.info == "python" and self.files.get("python"):
                self.files["python"].pop(0).write_text(block.content, encoding="utf-8")
            elif block.info == "diff" and self.files.get("diff"):
                _apply(block.content, self.files["diff"].pop(0))

    def _run_all(self, block):
        for command in block.replace("\\\n", "").splitlines():
            if command.startswith("cd "):
                return  # into a checkout of torch with its history
            if _SETS_VARIABLES.match(command):
                self._settings.append(command)
            elif command and not _NOT_FOR_A_PACKAGE.search(command):
                said = re.search(r"# .*exits with (\d)(?! on)", command)
                self._run(command, int(said[1]) if said else 0)

    def _run_as_shown(self, block):
        command, *_, last = block.splitlines()
        output = self._run(command.removeprefix("$ "), 0)
        assert re.search(re.sub(r"\b[MN]\b", r"[1-9]\\d*", re.escape(last)) + "$", output), output

    def _run(self, command, status):
        ran = subprocess.run(
            ["bash", "-c", "\n".join([*self._settings, command])],
            cwd=self.folder,
            env=self.variables,
            capture_output=True,
            text=True,
            check=False,
        )
        assert ran.returncode == status, f"{command}\n{ran.stdout}{ran.stderr}"
        self.ran.append(command)
        return ran.stdout


def _apply(diff, file):
    """Add a diff's lines after the last place that has its context. It only ever adds."""
    lines = diff.splitlines(keepends=True)
    context = "".join(line[1:] for line in lines if line[0] == " ")
    before, found, after = file.read_text(encoding="utf-8").rpartition(context)
    assert found, f"{file} does not have:\n{context}"
    file.write_text(before + "".join(line[1:] for line in lines) + after, encoding="utf-8")
