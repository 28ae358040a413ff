"""Retiring a release or changing the default never changes what another release reads."""

import itertools
import shutil
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from running import contents
from support import REPOSITORY, write

from conformance.baselines.pruning import change_releases
from conformance.baselines.snapshots.environments import (
    RecordedReleases,
    read_recorded,
    write_recorded,
)
from conformance.baselines.snapshots.folder import our_files
from conformance.baselines.snapshots.formats import with_header
from conformance.baselines.snapshots.store import Store, apply_report
from conformance.cli import main
from conformance.data.results import Cell, Environment, Report, Status

LISTED = RecordedReleases("2.13.0", {"cpu": ("2.11.0", "2.12.1", "2.13.0"), "cuda": ("2.14.0",)})
KEYS = list(LISTED.by_key)
TEXTS = st.lists(st.sampled_from(["a = f(b)", "a = g(b)", "c"]), max_size=3).map(
    lambda rows: "\n".join(["== joint ==", *rows, ""])
)


def record(folder, texts):
    write_recorded(folder, LISTED)
    for key, text in zip(KEYS, texts, strict=True):
        environment = Environment(LISTED.by_key[key], "3.11.7", key.device)
        cell = Cell("a", "dynamo", Status.PASSED, snapshot=text)
        apply_report(Report(1, environment, (cell,)), folder)
    return folder


def texts(folder):
    """What each listed environment reads, for every cell."""
    listed = read_recorded(folder)
    cells = {(str(f.path.parent.relative_to(folder)), f.pipeline) for f in our_files(folder)}
    return {
        (key, *cell): text
        for key in listed.by_key
        for cell in cells
        if (text := Store(folder, listed, key).read(*cell)[1])
    }


@settings(max_examples=100, deadline=None, database=None, derandomize=True)
@given(
    st.tuples(*[st.none() | TEXTS | TEXTS.map(with_header)] * 4), st.permutations(KEYS), st.data()
)
def test_the_releases_that_stay_keep_their_text(recorded, order, data):
    default, *others = order
    retired = others[: data.draw(st.integers(0, 3))]
    with tempfile.TemporaryDirectory() as name:
        folder = record(Path(name), recorded)
        kept = {each: text for each, text in texts(folder).items() if each[0] not in retired}
        change_releases(folder, default=default.minor_text, retire=[k.minor_text for k in retired])
        assert texts(folder).items() >= kept.items()
        assert read_recorded(folder).base == default
        stored = b"".join(name.encode() + text for name, text in contents(folder).items())
        assert not any(str(key).encode() in stored for key in retired)
        if base := kept.get((default, "a", "dynamo")):
            assert (folder / "a/dynamo.txt").read_text() == base


@pytest.fixture
def folder(tmp_path):
    return record(tmp_path / "snapshots", [f"== joint ==\n{key}\n" for key in KEYS])


def test_an_interruption_at_any_write_loses_nothing(folder, tmp_path, monkeypatch):
    before, replace = texts(folder), Path.replace
    for allowed in itertools.count():
        copy, writes = shutil.copytree(folder, tmp_path / str(allowed)), itertools.count()

        def interrupting(path, target, allowed=allowed, writes=writes):
            if next(writes) == allowed:
                raise KeyboardInterrupt
            return replace(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", interrupting)
            try:
                change_releases(copy, default="2.12", retire=["2.13"])
                break
            except KeyboardInterrupt:
                assert before.items() >= texts(copy).items() and len(texts(copy)) >= 3
    assert allowed > 3


def test_comments_in_the_list_of_releases_are_kept(folder):
    listing = folder / "environments.toml"
    text = listing.read_text().replace('"2.13.0"\n', '"2.13.0"  # as in production\n')
    listing.write_text(text.replace("cpu =", "# ask before retiring\ncpu ="))
    change_releases(folder, default="2.14", retire=["2.11"])
    assert "# as in production" in listing.read_text()
    assert "# ask before retiring" in listing.read_text()
    releases = [("cuda", ("2.14.0",)), ("cpu", ("2.12.1", "2.13.0"))]
    assert list(read_recorded(folder).releases.items()) == releases


@pytest.mark.parametrize("release", ["format_1", "format_2", "format_3"])
def test_a_folder_of_an_earlier_format_keeps_its_text(release, tmp_path):
    folder = shutil.copytree(REPOSITORY / "tests/released" / release / "snapshots", tmp_path / "s")
    before = texts(folder)
    for default in ("2.14" if release == "format_3" else "2.11", "2.13.0"):
        change_releases(folder, default=default)
        assert texts(folder) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--retire 2.13", "the default, 2.13.0, cannot be retired"),
        ("--retire 2.11 --default 2.11", "cannot be retired"),
        ("--retire 2.11 --retire 2.12.0", "2.12.0 is not among the recorded releases: 2.11.0,"),
        ("--retire 2", "2 is not among"),
        ("--default 2.14 --device cpu", "not among the recorded releases on cpu"),
        ("--default 2.11 --snapshots nowhere", "nowhere is no snapshot folder"),
        ("--default 2.11", "edited by hand"),
    ],
)
def test_a_bad_request_changes_nothing(folder, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(write(tmp_path / "cases/a.py", "").parents[1])
    write(folder / "z/eager.txt", "== run ==\nedited\n")
    write(folder / "z/eager.diff", "for cpu-2.12\n@@ row 2\n-two\n+three\n")
    before = contents(tmp_path)
    result = CliRunner().invoke(main, ["releases", *arguments.split()])
    assert (result.exit_code, cause in result.output) == (2, True), result.output
    assert contents(tmp_path) == before
