"""Finding a library's decorators in the source of a finding's frames."""

import ast
import gc

from conformance.data.results import Finding
from conformance.data.trace import Frame, Witness
from conformance.execution.decorators import at_models_line


def test_a_finalizer_that_parses_does_not_break_the_search_for_decorators(tmp_path):
    class Parses:
        def __del__(self):
            ast.parse("x")

    file = tmp_path / "long.py"
    file.write_text("x = f(y)\n" * 20_000)
    frame = Frame(str(file), 1, "<module>", "x = f(y)")
    finding = Finding("stack_trace", "missing", "captured", stack=(frame,))
    gc.collect()
    garbage = Parses()
    garbage.itself = garbage
    del garbage
    assert at_models_line(finding, Witness()) == finding
