"""Environments of other torches, and the scripts and sessions that follow releases."""

import importlib.metadata
import json
import os
import re
import subprocess
import sys
import sysconfig
import venv
from contextlib import chdir
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from packaging.version import Version
from support import REPOSITORY, explain, write

from conformance.baselines.defects import load_defects
from conformance.baselines.snapshots.environments import (
    RecordedReleases,
    read_recorded,
    write_recorded,
)
from conformance.cli import main
from conformance.data.errors import InputError
from conformance.data.results import Finding, Status
from conformance.report.json_file import read_report, to_json
from conformance.run.releases import bisecting, cache, interpreters, recording
from conformance.run.releases.interpreters import environment_for, interpreter_for
from tools.docs import known_defects
from tools.releases import upstream

INSTALLED = Version(importlib.metadata.version("torch"))
HERE = INSTALLED.base_version
FAULT = Finding("annotations", "missing", "captured", "aten.sin.default", traits=("forward",))
CASE = """
    import torch
    from conformance import Case

    def model(x):
        return x.sin()

    case = Case(model=lambda: model, inputs=lambda: (torch.ones(2),), pipelines=["dynamo"])
"""


@pytest.fixture(autouse=True)
def envs(tmp_path, monkeypatch):
    monkeypatch.setenv("CONFORMANCE_ENVS", str(tmp_path / "envs"))
    return tmp_path / "envs"


def make_checkout(folder):
    write(folder / "cases/sine.py", CASE)
    write(folder / known_defects.PAGE, "")
    write_recorded(folder / "snapshots", RecordedReleases(HERE, {"cpu": (HERE,)}))
    return folder


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(make_checkout(tmp_path))
    return tmp_path


def invoke(command, *arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def updated(tmp_path_factory):
    """A checkout after one real update, with what that printed."""
    if INSTALLED.is_prerelease:
        pytest.skip("only a release gets snapshots")
    folder = make_checkout(tmp_path_factory.mktemp("checkout"))
    with chdir(folder):
        return folder, invoke(main, "update", "-n0")


@pytest.fixture(scope="module")
def real(updated):
    return read_report(updated[0] / f"reports/cpu-{HERE}.json")


def varied(report, torch=HERE, device="cpu", **fields):
    environment = replace(report.environment, torch=torch, device=device)
    return replace(report, environment=environment, cells=(replace(report.cells[0], **fields),))


def saved(report):
    Path("report.json").write_bytes(to_json(report))
    return "report.json"


def test_a_build_that_did_not_finish_is_done_again_and_one_that_did_is_not():
    write(cache.entry("a") / "half", "left by a killed build")
    folder = cache.build_once("a", lambda path: write(path / "whole", ""))
    assert not (folder / "half").exists()
    assert (cache.build_once("a", pytest.fail) / "whole").exists()


def test_a_build_that_fails_leaves_nothing(envs):
    def build(path):
        write(path / "half", "")
        cache.uv("no-such-command", purpose="build it")

    with pytest.raises(InputError, match="uv could not build it"):
        cache.build_once("a", build)
    assert list(envs.iterdir()) == []


def test_clean_removes_only_what_was_built(envs):
    write(envs / "fxc-mine/notes", "")
    write(envs / "fxc-torch-2.12.1-0123abcd/half", "left by a killed build")
    old, new = (cache.build_once(f"torch-{each}-x", Path.mkdir) for each in ("2.10.0", "2.13.0"))
    invoke(main, "clean", "2.10")  # also one that is not supported
    assert (old.exists(), new.exists()) == (False, True)
    invoke(main, "clean")
    assert [path.name for path in envs.iterdir()] == ["fxc-mine"]


def test_the_release_that_is_installed_needs_no_build(updated, envs):
    assert interpreter_for(HERE) == Path(sys.executable)
    assert not envs.exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["2.11.0", "2.8.0"], "2.8.0 is not supported"),
        (["2.11.0", "nowhere/python"], "nor an interpreter"),
        (["2.11.0", "true"], "not a working Python"),
        (["2.11.0", "2.12.1", "absent.py"], "absent.py"),
        (["2.11.0", "2.12.1", "--pipeline", "dinamo"], "dynamo"),
    ],
)
def test_compare_refuses_bad_input_before_it_builds(checkout, envs, arguments, cause):
    result = invoke(main, "compare", *arguments)
    assert (result.exit_code, cause in result.output) == (2, True)
    assert not envs.exists()


def test_a_given_interpreter_is_lent_the_harness_and_left_as_it_was(tmp_path):
    folder = tmp_path / "theirs"
    venv.create(folder, symlinks=True)
    python = interpreter_for(str(folder))
    with pytest.raises(InputError, match="has no torch"):
        environment_for(python)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    for name in ("torch", "numpy"):
        write(packages / name / "__init__.py", "")
    before = sorted(folder.rglob("*"))
    script = "import conformance.plugin, numpy, torch; print(torch.__file__, numpy.__file__)"
    printed = subprocess.check_output(
        [python, "-P", "-c", script], env=environment_for(python), text=True
    )
    assert [Path(each).parents[1] for each in printed.split()] == [packages, packages]
    assert sorted(folder.rglob("*")) == before


def test_update_runs_the_release_and_records_it(updated):
    folder, result = updated
    assert result.exit_code == 0, result.output
    assert "sine [dynamo]: new" in result.output
    assert "`return x.sin()`" in (folder / "snapshots/sine/dynamo.txt").read_text()


def test_update_records_a_suite_that_has_no_snapshots_yet(tmp_path, real, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "my tests/cases/sine.py", CASE)
    assert "no folder cases/" in invoke(main, "update", HERE).output
    assert "name one" in invoke(main, "update", "my tests/cases").output
    assert invoke(main, "update", "my tests/cases", "--report", saved(real)).exit_code == 0
    assert read_recorded(tmp_path / "my tests/snapshots").default == HERE


def test_update_accepts_a_finding_and_says_so(checkout):
    write(
        checkout / "cases/sine.py",
        CASE.replace("Case\n", "Case, Node\n").replace(
            "pipelines=", 'expect=[Node("cos")], pipelines='
        ),
    )
    result = invoke(main, "update", "--accept", "-n0")
    assert (result.exit_code, "accepted captured-expect-unselected" in result.output) == (0, True)
    assert Path("snapshots/sine/dynamo.txt").exists()


def test_update_applies_a_report_of_another_device_and_says_what_differs(checkout, real):
    invoke(main, "update", "--report", saved(real))
    other = varied(real, device="cuda", snapshot=real.cells[0].snapshot + "one more line\n")
    result = invoke(main, "update", "--report", saved(other), "--markdown", "summary.md")
    assert "+ one more line" in result.output
    assert "+ one more line" in Path("summary.md").read_text()
    assert read_recorded(Path("snapshots")).releases["cuda"] == (HERE,)
    assert Path("snapshots/sine/dynamo.txt").read_text() == real.cells[0].snapshot


@pytest.mark.parametrize(
    "finding", [FAULT, Finding("capture", "raised", "captured", actual='KeyError: "a" (b) 0x1f')]
)
def test_update_refuses_a_finding_and_drafts_the_entry_that_explains_it(checkout, real, finding):
    result = invoke(main, "update", "--report", saved(varied(real, findings=(finding,))))
    assert result.exit_code == 1
    assert not Path("snapshots/sine").exists()
    (draft,) = Path("reports").glob("drafts.*.toml")
    with pytest.raises(InputError, match="summary"):
        load_defects(draft, None)
    draft.write_text(draft.read_text().replace('summary = ""', 'summary = "Lost."'))
    other = replace(finding, op="aten.cos.default", actual="TypeError")
    found = explain([finding, other], load_defects(draft, None), "b", "dynamo", real.environment)
    assert [each.known is not None for each in found] == [True, False]


def test_update_keeps_an_edited_draft_and_puts_the_new_one_beside_it(checkout, real):
    update = (main, "update", "--report", saved(varied(real, findings=(FAULT,))))
    invoke(*update)
    (draft,) = Path("reports").iterdir()
    unedited = draft.read_text()
    draft.write_text("# My analysis.")
    for _ in range(2):
        assert f"{draft.stem}.2.toml" in invoke(*update).output
    assert {path.read_text() for path in Path("reports").iterdir()} == {"# My analysis.", unedited}
    assert draft.read_text() == "# My analysis."


def test_a_report_is_replaced_only_by_one_that_has_all_its_cells(checkout, real, monkeypatch):
    def cases_in_reports_after(*cases, filtered=False):
        cells = tuple(replace(real.cells[0], case=case) for case in cases)
        for case in cases:
            write(checkout / f"cases/{case}.py", CASE)
        report = replace(real, cells=cells, filtered=filtered)
        monkeypatch.setattr(recording, "report_on", lambda *_: report)
        assert invoke(main, "update").exit_code == 0
        files = sorted(Path("reports").iterdir(), key=lambda path: len(path.name))
        return [" ".join(cell.case for cell in read_report(file).cells) for file in files]

    assert cases_in_reports_after("a", "b") == ["a b"]
    assert cases_in_reports_after("a", filtered=True) == ["a b", "a"]
    assert cases_in_reports_after("a", "c", filtered=True) == ["a b", "a c"]
    assert cases_in_reports_after("a", "b", "c") == ["a b c", "a c"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux builds include CUDA")
def test_update_says_what_it_will_install_before_it_fetches_anything(checkout, monkeypatch):
    def refuse(*_arguments, purpose):
        raise InputError("uv was called")

    monkeypatch.setattr(interpreters, "uv", refuse)
    monkeypatch.delenv("UV_TORCH_BACKEND", raising=False)
    said = invoke(main, "update", "2.11.7").output
    assert re.match(r"(?s).*torch 2.11.7 in .* 5 GB on disk.*uv was called", said)
    write_recorded(Path("snapshots"), RecordedReleases("2.11.8", {"cpu": ("2.11.8",)}))
    said = invoke(main, "update", "2.12.7").output  # which is compared with the recorded one
    assert re.match(r"(?s).*torch 2.12.7, 2.11.8 in .* 10 GB on disk.*uv was called", said)


def test_a_release_in_which_a_defect_vanished_is_not_listed_yet(checkout, real):
    report = varied(real, "3.0.0", drift=(Finding("known_defect", "vanished", message="edit x"),))
    result = invoke(main, "update", "--report", saved(report))
    assert (result.exit_code, "edit x" in result.output) == (1, True)
    assert read_recorded(Path("snapshots")).releases == {"cpu": (HERE,)}


def test_a_report_of_fewer_cases_lists_no_release(checkout, real):
    write(checkout / "cases/added_since.py", CASE)
    assert "not added" in invoke(main, "update", "--report", saved(varied(real, "3.0.0"))).output


@pytest.mark.parametrize(
    "foreign",
    [
        {"case": "../outside"},
        {"pipeline": "../../outside"},
        {"pipeline": "flow-a/../../../outside"},
    ],
)
def test_a_report_of_other_cells_is_refused(checkout, real, foreign):
    result = invoke(main, "update", "--report", saved(varied(real, **foreign)))
    assert (result.exit_code, "outside" in result.output) == (2, True)
    assert not list(checkout.rglob("*.txt"))


def test_upstream_records_a_new_release_even_if_the_nightly_does_not_run(
    checkout, real, monkeypatch
):
    fixed = {
        HERE: varied(real, findings=(replace(FAULT, known="x"),)),
        "3.0.0": varied(real, "3.0.0"),
    }
    monkeypatch.setattr(recording, "report_on", lambda release, _: fixed[release])
    assert invoke(upstream.main, "--release", "3.0.0", "--nightly", "nowhere").exit_code == 0
    summary = upstream.SUMMARY.read_text()
    assert "1 fix" in summary
    assert "The nightly did not run" in summary
    assert read_recorded(Path("snapshots")).releases == {"cpu": (HERE, "3.0.0")}
    assert "| 3.0.0 |" in known_defects.PAGE.read_text()


def test_a_long_summary_fits_a_pull_request_and_keeps_every_section():
    text = upstream.join_sections(["- line\n" * 20_000, "## Nightly\n"])
    assert len(text) < 65_536
    assert text.endswith("## Nightly\n")


@pytest.mark.parametrize("first", range(1, 8))
def test_bisecting_finds_the_change_and_passes_over_a_harmless_one(real, first):
    listed = [f"2.{minor}.0" for minor in range(20, 8, -1)]
    releases = bisecting.releases_between("2.9.1", "2.16.0", listed)
    asked = set()

    def report(release):
        asked.add(release)
        broken = releases.index(release) >= first
        return varied(real, release, findings=(FAULT,) * broken, snapshot=release)

    assert bisecting.first_change(releases, report) == first
    assert len(asked) <= 5
    assert bisecting.first_change(releases, lambda _: real) is None


def test_the_git_bisect_helper_tells_old_from_new_and_skips_what_cannot_run(
    checkout, real, monkeypatch
):
    def status(*more, python=sys.executable, old=real):
        return invoke(
            main, "bisect", "commit", python, saved(old), "cases/sine.py", *more
        ).exit_code

    assert status(old=varied(real, findings=(FAULT,))) == 1
    assert status("--build", "false") == 125
    venv.create("unbuilt", symlinks=True)
    assert status(python="unbuilt") == 125
    assert status("--pipeline", "inductor") == 128
    assert status("--typo") == 128
    for new, expected in ((real, 0), (varied(real, status=Status.ERROR), 125), (None, 128)):
        monkeypatch.setattr("conformance.commands.bisect.report_on", lambda *_, new=new: new)
        assert status() == expected


def test_bisecting_releases_names_the_first_that_differs(checkout, real, monkeypatch):
    def report_on(release, selection):
        return varied(real, release, findings=(FAULT,) * (Version(release) >= Version("2.12")))

    monkeypatch.setattr("conformance.commands.bisect.report_on", report_on)
    result = invoke(main, "bisect", "releases", "2.11", "2.13", "cases/sine.py")
    assert result.output.endswith("first changed in 2.12.1\n")


def test_the_table_of_defects_follows_the_entries(checkout):
    entry = """
        [[defect]]
        slug = "a"
        summary = "b | c"
        torch = "<2.12"
        harm = "none-shown"
        case = "sine"
        pipeline = "dynamo"
        match = [{check = "annotations", op = "sin"}]
    """
    write_recorded(Path("snapshots"), RecordedReleases("2.11.0", {"cpu": ("2.11.0", "2.12.1")}))
    write(checkout / "cases/known_defects.toml", entry)
    with pytest.raises(SystemExit, match="out of date"):
        known_defects.write_page(check=True)
    known_defects.write_page()
    known_defects.write_page(check=True)
    assert "b \\| c | ● |  | [sine](../../cases/sine.py)" in known_defects.PAGE.read_text("utf-8")
    write(checkout / "cases/known_defects.toml", entry.replace("dynamo", "inductor"))
    with pytest.raises(InputError, match="does not run inductor"):
        known_defects.write_page(check=True)


def test_an_orphan_fails_until_it_is_pruned(checkout):
    write(checkout / "snapshots/gone/eager.txt", "== run ==\n")
    steps = [["--check"], ["--check"], [], ["--check"]]
    assert [invoke(main, "prune", *each).exit_code for each in steps] == [1, 1, 0, 0]


def nox(*arguments, **variables):
    command = [sys.executable, "-m", "nox", "--no-venv", *arguments]
    environment = os.environ | variables
    return subprocess.run(command, cwd=REPOSITORY, env=environment, capture_output=True, text=True)


def test_nox_lists_the_recorded_releases():
    listed = json.loads(nox("--list", "--json", "-s", "release").stdout)
    releases = read_recorded(REPOSITORY / "snapshots").releases["cpu"]
    assert tuple(each["call_spec"]["torch"] for each in listed) == releases
    assert "oldest" in listed[0]["tags"]
    assert "newest" in listed[-1]["tags"]


@pytest.mark.parametrize(("required", "status", "word"), [("", 0, "skipped"), ("1", 1, "aborted")])
def test_cuda_without_a_gpu_skips_unless_one_is_required(required, status, word):
    done = nox("-s", "cuda", CUDA_VISIBLE_DEVICES="", CONFORMANCE_REQUIRE_CUDA=required)
    assert (done.returncode, f"{word}: no CUDA GPU" in done.stderr) == (status, True)
