"""A finding under a library's decorator is placed at the model's line."""

import linecache

import pytest
from support import write

from conformance.data.results import Finding
from conformance.data.trace import Frame, Witness
from conformance.run.decorators import at_models_line

LIBRARY = """
    import functools

    def clip(x):
        return x.clamp(-3, 3)

    def guarded(forward):
        @functools.wraps(forward)
        def wrapper(self, x):
            return forward(self, clip(x))
        return wrapper

    def cast(dtype):
        def decorate(function):
            def inner(*args):
                return function(*(
                    arg.to(dtype) for arg in args
                ))
            return inner
        return decorate

    def make_norm(eps):
        def norm(x):
            return x / (x.std() + eps)
        return norm
"""


@pytest.mark.parametrize(
    ("lines", "is_moved"),
    [
        ({9: "wrapper"}, True),
        ({9: "wrapper", 4: "clip"}, True),
        ({15: "inner", 16: "<genexpr>"}, True),
        ({4: "clip"}, False),
        ({23: "norm"}, False),
    ],
)
def test_only_what_a_decorator_runs_is_moved(tmp_path, lines, is_moved):
    file = str(write(tmp_path / "library.py", LIBRARY))
    inside = [Frame(file, n, name, linecache.getline(file, n).strip()) for n, name in lines.items()]
    caller, last = Frame("model.py", 7, "forward", "self.block(x)"), inside[-1]
    finding = Finding("source_fn", "missing", file=file, line=last.line, stack=(caller, *inside))
    placed, expected = at_models_line(finding, Witness()), caller if is_moved else last
    assert (placed.file, placed.line) == (expected.file, expected.line)
