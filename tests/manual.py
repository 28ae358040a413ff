"""The manual's pages and commands, and the list of those commands that no test can run."""

import re
from dataclasses import dataclass

from markdown_it import MarkdownIt
from support import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]

# tests/guides runs every other command. These are only parsed, by tests/test_docs.py.
NOT_RUN = {
    "it would run this test again": [
        "python -m nox -s tests",
        ".ci/run",
    ],
    "it needs a GPU, or the report of one": [
        "nox -s cuda -- --json gpu.json",
        "nox -s update -- --report gpu.json",
        "PYTHONPATH=/tmp/site CONFORMANCE_REQUIRE_CUDA=1 python -m nox --no-venv -s cuda -- --json gpu.json",  # noqa: E501
    ],
    "it needs the Python of the GPU machine": [
        "python -m pip install --no-index --no-deps --target /tmp/site build/wheels/*.whl",
    ],
    "it installs gigabytes, and a workflow runs the session": [
        "nox -s cuda_simulated",
        "nox -s cuda_simulated -- cases/cuda --pipeline inductor",
        "nox -s cuda_simulated -- --snapshot-update",
        "nox -s models",
        "nox -s toolchains",
        "nox -s executorch",
    ],
    "it takes from ten minutes to an hour": [
        "nox -s faults",
        "nox -s patched",
        'nox -s "measure(opinfo)"',
        'nox -s "measure(shrinking)"',
    ],
    "it builds torch": [
        "git -C ~/pytorch bisect start v2.13.0 v2.12.1",
        "git -C ~/pytorch bisect run conformance bisect commit .venv/bin/python $PWD/old.json "
        "$PWD/cases/scale.py --build 'git submodule update --init --recursive && "
        ".venv/bin/pip install --no-build-isolation -e .'",
    ],
}
# Its parts change with the targets, and all of them need an idle machine.
_BENCHMARK = "nox -s benchmark"


@dataclass(frozen=True)
class Command:
    text: str
    status: int  # 0, unless its comment says "exits with N"
    output: str | None = None  # as a `console` block shows it

    @property
    def is_run(self):
        is_listed = any(self.text in texts for texts in NOT_RUN.values())
        return not is_listed and not self.text.startswith(_BENCHMARK)


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    return [token for token in tokens(page) if token.type == "fence"]


def commands_in(block):
    """List the commands of an `sh` block, or the one that a `console` block begins with."""
    lines = re.sub(r" \\\n +", " ", block.content).splitlines()
    if block.info == "console":
        text, status = _split_comment(lines[0].removeprefix("$ "))
        return [Command(text, status, "\n".join(lines[1:]))]
    lines = lines if block.info == "sh" else []
    return [
        Command(part, status)
        for text, status in map(_split_comment, filter(None, lines))
        for part in re.split(r" && (?=python )", text)
    ]


def commands(page):
    return [command for block in blocks(page) for command in commands_in(block)]


def _split_comment(line):
    text, _, comment = line.partition(" # ")
    said = re.search(r"exits with (\d)", comment)
    return text.strip(), int(said[1]) if said else 0
