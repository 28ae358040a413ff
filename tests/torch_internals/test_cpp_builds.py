"""Kernels that are built together are the kernels that Inductor builds alone."""

import pytest
import torch
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.exc import CppCompileError

from conformance.torch_internals.cpp_builds import building_together

HEADER = "#include <torch/csrc/inductor/cpp_prefix.h>\n"


def kernel(body, before=""):
    return f'{HEADER}{before}\nextern "C" void kernel(float* x) {{ {body} }}\n'


def build(*sources):
    compiler = AsyncCompile()
    with building_together(1):
        scope = {n: compiler.cpp_pybinding(["float*"], text) for n, text in enumerate(sources)}
        compiler.wait(scope)
    return list(scope.values())


def results_of(kernels):
    values = torch.full((len(kernels), 1), 3.0)
    for call, row in zip(kernels, values, strict=True):
        call(row)
    return values.flatten().tolist()


def test_each_kernel_of_a_library_runs_its_own_code_and_raises_its_own_errors():
    helper = "static float twice(float x) {{ return {} * x; }}"
    *working, raising = build(
        kernel("x[0] = twice(x[0]);", helper.format(2)),
        kernel("x[0] = twice(x[0]);", helper.format(-2)),
        kernel("x[0] += 1;"),
        kernel('throw std::runtime_error("out of bounds");'),
    )
    assert results_of(working) == [6, -6, 4]
    assert len({call.__self__.__file__ for call in (*working, raising)}) == 1
    with pytest.raises(RuntimeError, match="out of bounds"):
        raising(torch.ones(1))


def test_kernels_that_cannot_share_a_file_are_built_alone():
    helper = 'extern "C" float kernels_addend() {{ return {}; }}'
    kernels = build(*(kernel("x[0] += kernels_addend();", helper.format(step)) for step in (1, 2)))
    assert results_of(kernels) == [4, 5]


def test_a_kernel_that_does_not_compile_gives_inductors_error():
    with pytest.raises(CppCompileError, match="no_such_function"):
        build(kernel("x[0] += 5;"), kernel("no_such_function();"))
