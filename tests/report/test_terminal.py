"""The summary is short when all is well, and begins with the causes when not."""

import pytest
from msgspec.structs import replace
from sample_reports import report_of

from conformance.data.results import Cell, Coverage, Finding, Status
from conformance.data.trace import Culprit
from conformance.report.summary import format_summary
from conformance.report.terminal import make_console, print_report
from conformance.report.wording import shorten_path, shorten_paths

LOST = Finding("stack_trace", "missing", "joint", "sin", "x.sin()")


@pytest.fixture
def printed(capsys):
    def summary(report, **options):
        print_report(make_console(), report, **options)
        return capsys.readouterr().out

    return summary


def green_cells(number):
    """With something of every kind that a summary mentions."""
    cell = Cell(f"case{number}", "dynamo", Status.PASSED, coverage=(Coverage("captured", tied=1),))
    yield replace(cell, drift=(LOST,), remark=f"ran twice\n{number}", eager_ops=2, captured_ops=1)
    known = replace(LOST, known=f"defect{number}")
    yield replace(cell, pipeline="inductor", status=Status.KNOWN, findings=(known,))
    yield replace(cell, pipeline="eager", status=Status.UNSUPPORTED, reason=f"lacks\n{number}")


def test_a_green_summary_fits_ten_lines_however_much_there_is_to_say(printed):
    cells = (cell for number in range(50) for cell in green_cells(number))
    report = report_of(*cells)
    quiet, verbose = printed(report), printed(report, verbose=True)
    assert len(quiet.splitlines()) <= 9  # a run adds what became of its snapshots
    for part in ("defect0 and 49 more", "DRIFT case0", "ran twice", "lacks", "1 of the 2 eager"):
        assert part in quiet
    for part in (
        "defect49",
        "\n  case49 [dynamo]\n",
        "twice\n49",
        "lacks\n49",
        "case49 [dynamo] hold",
    ):
        assert part in verbose and part not in quiet


def test_a_green_audit_names_its_known_defects_in_one_line():
    findings = tuple(replace(LOST, known=f"defect{number}") for number in range(7))
    cell = Cell("m", "dynamo", Status.KNOWN, findings, remark="ran twice")
    report = report_of(cell, defects={"defect6": "It is old."}, audited=True)
    text = format_summary(report)
    assert len(text.splitlines()) == 4
    assert "defect0 and 6 more" in text and "dynamo known" in text and "ran twice" in text
    assert "It is old." in format_summary(report, verbose=True)


def test_one_culprit_in_many_cells_is_said_once_and_first(printed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    culprit = Culprit(f"{tmp_path}/passes.py", "fuse", 7)
    finding = replace(LOST, culprit=culprit, file="/env/site-packages/zoo/net.py", line=3)
    cells = [
        Cell(f"case{n}", "inductor", Status.FAILED, (finding,) * 2, rerun=f"again {n}")
        for n in range(30)
    ]
    assert printed(report_of(*cells)).strip().splitlines() == [
        "New findings: 60, from 1 cause",
        "",
        "stack_trace missing at joint on sin (60 findings in inductor)",
        "  culprit:  fuse (passes.py:7)",
        "  source:   x.sin()  (zoo/net.py:3)",
        "  expected: nothing",
        "  actual:   nothing",
        f"  cells:    {', '.join(f'case{n} [inductor]' for n in range(6))} and 24 more",
        "  rerun: again 0",
        "",
        "Add -v for details.",
        "30 failed on torch 2.13.0, cpu",
    ]
    assert "case29 [inductor]\n" in printed(report_of(*cells), verbose=True)


def test_every_cause_is_named_even_where_its_example_is_left_to_v(printed):
    changes = (Finding("snapshot", "changed", message=f"diff {n}.") for n in range(25))
    cells = (Cell(f"c{n}", "dynamo", Status.FAILED, (each,)) for n, each in enumerate(changes))
    report = report_of(*cells)
    text = printed(report)
    assert "diff 19." in text and "diff 24." not in text and "c24 [dynamo]" in text
    assert "diff 24." in printed(report, verbose=True)


def test_only_a_whole_leading_folder_is_taken_off_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert shorten_path(f"{tmp_path}/my env/lib/site-packages/peft/a.py") == "peft/a.py"
    assert shorten_path(f"{tmp_path}2/a.py") == f"{tmp_path}2/a.py"
    text = f'{tmp_path}/a.py:2: File "/usr/lib/dist-packages/b/c.py", not /mnt{tmp_path}/d.py'
    assert shorten_paths(text) == f'a.py:2: File "b/c.py", not /mnt{tmp_path}/d.py'
