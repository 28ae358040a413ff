"""`conformance report`: opening reports as people have them, and merging shards."""

import json
import os
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from sample_reports import FORMAT_1, MARKUP, format_1, report_of, report_saying
from support import conformance

from conformance.cli import main
from conformance.data.results import Cell, Environment, Shard, Status
from conformance.report.json_file import LARGEST_REPORT, read_report, to_json


def report(*args):
    return CliRunner().invoke(main, ["report", *map(str, args)])


def saved(folder, *reports):
    paths = [folder / f"{number}.json" for number in range(len(reports))]
    for path, each in zip(paths, reports, strict=True):
        path.write_bytes(to_json(each))
    return paths


def shard(index, count=2, selection="abc", status=Status.PASSED, **fields):
    cell = Cell(f"case{index}", "eager", status)
    return replace(report_of(cell, shard=Shard(index, count, selection)), **fields)


def test_format_1_opens_with_all_that_it_held():
    _, inductor, joint = format_1().cells
    (lost,) = (each for each in joint.findings if each.check == "annotations")
    assert (lost.op, lost.source, lost.expected, lost.actual, lost.known) == (
        "aten.copy_.default",
        "row.mul_(2)",
        {"pp_stage": 1},
        {},
        "copy-loses-metadata",
    )
    addmm = next(node for _, node in inductor.stages[1].nodes() if node.name == "addmm")
    assert (addmm.annotation, addmm.call) == ({"pp_stage": "0"}, 0)
    assert addmm.frame.text == addmm.true_frame.text == "y = self.linear(x)"
    assert inductor.stages[2].kernels[0].kernel_to_post["cpp_fused_sub_0:2"] == ("sub",)
    assert inductor.coverage[0].fields["annotations"].correct > 0


def test_every_view_is_written_without_importing_torch(tmp_path):
    names = ("json", "html", "markdown", "junit")
    options = [f"--{name}={tmp_path / 'new folder' / name}" for name in names]
    result = conformance("report", FORMAT_1, *options, cwd=tmp_path, PYTHONPROFILEIMPORTTIME="1")
    imported = re.findall(r"\| +([\w.]+)$", result.stderr, re.MULTILINE)
    assert result.returncode == 0
    assert "jinja2" in imported
    assert "torch" not in imported
    assert "1 passed, 2 known on torch 2.13.0+cpu" in result.stdout
    for name in names:
        assert "mutations/annotated_row_view" in (tmp_path / "new folder" / name).read_text("utf-8")
    assert read_report(tmp_path / "new folder" / "json") == format_1()


def test_a_terminal_that_is_not_utf8_gets_escapes(tmp_path):
    command = [
        sys.executable,
        "-m",
        "conformance",
        "report",
        *saved(tmp_path, report_saying(MARKUP)),
    ]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = subprocess.run(command, env=environment, capture_output=True, check=False)
    assert (result.returncode, result.stderr) == (1, b"")
    assert rb"\u65e5\u672c\u8a9e" in result.stdout


def test_a_byte_order_mark_crlf_and_other_scripts_change_nothing(tmp_path):
    original = report_saying(MARKUP)
    text = json.dumps(json.loads(to_json(original)), indent=1, ensure_ascii=False)
    path = tmp_path / "résumé of a run.json"
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_report(path) == original


def test_fields_that_a_later_release_adds_are_ignored(tmp_path):
    data = json.loads(FORMAT_1.read_bytes())
    data["later"] = data["cells"][0]["later"] = 1
    (tmp_path / "run.json").write_text(json.dumps(data))
    assert read_report(tmp_path / "run.json") == format_1()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(FORMAT_1.read_bytes()[:20_000], "cut short, or not JSON", id="truncated"),
        pytest.param(b"", "cut short, or not JSON", id="empty"),
        (b'{"format": 2, "cells": "anything"}', "format 2 needs a newer fx-conformance"),
        (b'{"format": 0}', "not a conformance report"),
        (b'{"format": 1, "cells": []}', "missing required field `environment`"),
        (b"[]", "not a conformance report"),
        pytest.param(b'{"x":' + b"[" * 100_000, "not a conformance report", id="deep"),
        *(
            pytest.param("{}".encode(each), "UTF-16; save it as UTF-8", id=each)
            for each in ("utf-16", "utf-16-le", "utf-16-be")
        ),
    ],
)
def test_a_bad_report_is_refused_by_name(tmp_path, content, message):
    (tmp_path / "run.json").write_bytes(content)
    result = report(tmp_path / "run.json", "--html", tmp_path / "page.html")
    assert result.exit_code == 2
    assert "run.json: " in result.stderr
    assert message in result.stderr
    assert not (tmp_path / "page.html").exists()


def test_an_oversized_report_is_refused_unread(tmp_path):
    with (tmp_path / "run.json").open("wb") as file:
        file.truncate(LARGEST_REPORT + 1)  # sparse
    result = report(tmp_path / "run.json")
    assert result.exit_code == 2
    assert "larger than 1024 MB" in result.stderr


def test_a_view_never_replaces_the_report_it_is_made_from(tmp_path):
    (path,) = saved(tmp_path, format_1())
    assert report(path, "--html", path).exit_code == 2
    assert read_report(path) == format_1()


def test_shards_in_any_order_merge_into_the_whole_run(tmp_path):
    whole = format_1()
    parts = [
        replace(whole, cells=whole.cells[index::2], shard=Shard(index + 1, 3, "abc"))
        for index in (1, 0)
    ]
    without_cells = replace(whole, cells=(), shard=Shard(3, 3, ""), defects={}, ratings={})
    result = report(*saved(tmp_path, without_cells, *parts), "--json", tmp_path / "all.json")
    assert result.exit_code == 0
    assert read_report(tmp_path / "all.json") == whole


@pytest.mark.parametrize(
    ("second", "status", "words"),
    [
        (shard(2, status=Status.FAILED), 1, "1 passed, 1 failed"),
        (shard(2, partial=True), 2, "(partial"),
    ],
)
def test_one_shard_decides_for_the_run(tmp_path, second, status, words):
    result = report(*saved(tmp_path, shard(1), second))
    assert result.exit_code == status
    assert words in result.stdout


@pytest.mark.parametrize(
    ("reports", "message"),
    [
        ([shard(1)], "missing shards: 2/2"),
        ([shard(1, 4), shard(3, 4)], "missing shards: 2/4, 4/4\n"),
        ([shard(1, 10**12)], f"11/{10**12}, ..."),
        ([shard(1), shard(2), shard(1)], "shard 1/2 is given twice"),
        ([shard(1), shard(3)], "there is no shard 3/2"),
        ([shard(1), shard(2, 3)], "number of shards is 2 in one and 3"),
        ([shard(1), shard(2, selection="def")], "selection of cells is abc in one and def"),
        ([shard(1), shard(2, environment=Environment("2.9.1", "3.11.7", "cpu"))], "the torch is"),
        ([shard(1), shard(2, environment=Environment("2.13.0", "3.11.7", "cuda"))], "the device"),
        ([shard(1), shard(2, cells=shard(1).cells)], "case1 [eager] is there 2 times"),
        ([shard(1), shard(2, shard=None)], "1.json: not a shard"),
    ],
)
def test_shards_that_are_not_one_whole_run_are_refused(tmp_path, reports, message):
    result = report(*saved(tmp_path, *reports), "--json", tmp_path / "all.json")
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "all.json").exists()
