"""Generated programs have no finding other than known defects. FUZZ_EXAMPLES asks for more."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, given, seed, settings
from programs import programs
from support import run_case

from conformance.report.problems import describe_failure
from conformance.run.loading import import_file

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "10"))


@pytest.mark.parametrize(
    ("pipeline", "examples"),
    [
        ("dynamo", EXAMPLES),
        ("export_strict", EXAMPLES),
        ("export_nonstrict", EXAMPLES),
        ("aot_joint", 2 * EXAMPLES),
        ("inductor", EXAMPLES // 3),
    ],
)
def test_generated_programs(pipeline, examples):
    @seed(pipeline)
    @settings(max_examples=examples, deadline=None, database=None, phases=[Phase.generate])
    @given(programs())
    def check(source):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "generated.py")
            path.write_text(source)
            cell = run_case(import_file(path).case, pipeline)
        assert not cell.status.is_bad, f"{source}\n{describe_failure(cell)}"
        assert all(coverage.tied and not coverage.unjudged for coverage in cell.coverage)

    check()
