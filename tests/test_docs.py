"""The manual's links lead somewhere, and its commands parse. tests/guides runs the commands."""

import ast
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from functools import cache

import click
import pytest
from manual import NOT_RUN, PAGES, blocks, commands, tokens
from support import REPOSITORY

import conformance
from conformance import cli
from tools.docs.reference import PUBLIC
from tools.patched.__main__ import main as patched

LANGUAGES = {"sh", "console", "python", "toml", "text"}
# The subcommand that gets a session's arguments after `--`.
SUBCOMMANDS = {"cpu": "run", "cuda": "run", "cuda_simulated": "run", "update": "update"}

every_page = pytest.mark.parametrize(
    "page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=lambda page: page.name
)
every_page_of_the_manual = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def inline(page, kind):
    children = (child for token in tokens(page) for child in token.children or ())
    return [child for child in children if child.type == kind]


@cache
def anchors(page):
    parsed = tokens(page)
    titles = (
        parsed[i + 1].content for i, token in enumerate(parsed) if token.type == "heading_open"
    )
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def parse(command, words):
    """Raise if a subcommand or an option does not exist, or an option lacks its value."""
    context = click.Context(command, **command.context_settings)
    if isinstance(command, click.Group):
        _, subcommand, rest = command.resolve_command(context, words)
        parse(subcommand, rest)
    elif command.name == "on" and words:
        parse(cli.main, words[1:])
    else:
        command.make_parser(context).parse_args(words)


def parse_nox(words):
    own, passed_on = (words, []) if "--" not in words else _split_at(words, "--")
    listed = subprocess.run(
        [sys.executable, "-m", "nox", "--list", *own], cwd=REPOSITORY, capture_output=True
    )
    assert listed.returncode == 0, listed.stderr
    if own[-1] in SUBCOMMANDS:
        parse(cli.main, [SUBCOMMANDS[own[-1]], *passed_on])
    elif own[-1] == "patched":
        parse(patched, passed_on)


def _split_at(words, word):
    return words[: words.index(word)], words[words.index(word) + 1 :]


@cache
def parse_line(line):
    words = shlex.split(line)
    if "conformance" in words[:-1]:
        parse(cli.main, _split_at(words, "conformance")[1])
    elif "nox" in words[:-1]:
        parse_nox(_split_at(words, "nox")[1])


@every_page
def test_links(page):
    links = [link.attrs["href"] for link in inline(page, "link_open")]
    links += [image.attrs["src"] for image in inline(page, "image")]
    for link in (link for link in links if "://" not in link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_pages_that_the_code_names_exist():
    folders = (".ci", ".github", "cases", "conformance", "examples", "tools")
    files = [file for folder in folders for file in (REPOSITORY / folder).rglob("*")]
    files += [REPOSITORY / "noxfile.py", REPOSITORY / "pyproject.toml"]
    for file in (file for file in files if file.is_file() and file.suffix != ".pyc"):
        for name in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text("utf-8", "replace")):
            assert (REPOSITORY / name).exists(), f"{file} names {name}"


@every_page_of_the_manual
def test_commands_parse_in_blocks_and_in_sentences(page):
    mentioned = [span.content for span in inline(page, "code_inline")]
    lines = [text for text in mentioned if text.startswith(("conformance ", "nox "))]
    for line in lines:
        with suppress(click.BadOptionUsage):  # a sentence may name an option without its value
            parse_line(line)
    for command in commands(page):
        parse_line(command.text)


@pytest.mark.parametrize(
    "line",
    [
        "conformance runs",
        "conformance on 2.12.1 run --jsn a",
        "git bisect run conformance bisect commit a b c --biuld make",
        "nox -s gpu",
        "nox -s cuda -- --jsn a",
    ],
)
def test_a_wrong_command_does_not_parse(line):
    with pytest.raises((click.UsageError, AssertionError)):
        parse_line(line)


@every_page_of_the_manual
def test_no_block_hides_a_command_from_the_tests(page):
    for block in blocks(page):
        assert block.info in LANGUAGES, block.content
        unread = block.content.partition("\n")[2] if block.info == "console" else block.content
        if block.info in ("console", "text"):
            assert not re.search(r"(?m)^(\$|conformance|nox|python) ", unread), block.content
        elif block.info == "python" and "generated" not in page.parts:
            ast.parse(block.content)


def test_each_command_that_is_not_run_is_still_in_the_manual():
    shown = {command.text for page in PAGES for command in commands(page)}
    assert {text for texts in NOT_RUN.values() for text in texts} - shown == set()


def test_every_public_name_is_in_the_reference():
    assert sorted(PUBLIC) == sorted(conformance.__all__)
