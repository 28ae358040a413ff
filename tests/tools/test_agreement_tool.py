import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from conformance.data.results import Cell, Environment, Report, Status
from conformance.report.outputs import write_outputs
from tools.agreement import main

CELL = Cell("a", "dynamo", Status.PASSED, snapshot="sin\n")


@pytest.mark.parametrize(
    ("cells", "status", "text"),
    [
        ([replace(CELL, seconds=9)], 0, "all 1 cells agree"),
        ([replace(CELL, snapshot="cos\n")], 1, "a[dynamo]: differs in its snapshot"),
        ([replace(CELL, remark="it was failed")], 1, "a[dynamo]: it was failed"),
        ([CELL, replace(CELL, case="b")], 1, "b[dynamo]: only in the reused run"),
        ([], 2, "partial or empty"),
    ],
)
def test_two_reports_are_compared_cell_by_cell(tmp_path, cells, status, text):
    for name, each in {"reused": cells, "isolated": [CELL]}.items():
        report = Report(1, Environment("2.13.0", "3.11.7", "cpu"), tuple(each))
        write_outputs(report, {"json": tmp_path / name})
    arguments = [f"--{name}={tmp_path / name}" for name in ("reused", "isolated")]
    result = CliRunner().invoke(main, arguments)
    assert (result.exit_code, text in result.output) == (status, True), result.output
