"""AOTInductor: the exported program, the graph that it lowers, and its package, loaded and run."""

import json
import re
import tempfile
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace
from torch import fx

from conformance.capture.build_tools import require_compiler, require_toolkit
from conformance.capture.exporting import Export
from conformance.capture.kernels import lower_observed
from conformance.capture.program import Program
from conformance.capture.stages import Capture, StageRun
from conformance.capture.wrapping import leaves_of
from conformance.data.claims import abridge_stack_trace
from conformance.data.pipelines import Pipeline
from conformance.data.trace import KernelMap
from conformance.eager.instance import Instance
from conformance.judge.field import StageKind
from conformance.judge.fields import required_at
from conformance.torch_internals.hooks import hooked
from conformance.torch_internals.names import Internals, internals

_CALLED = re.compile(r"\b((?:cpp|triton)_\w*fused\w*|aoti_torch_(?:cpu|cuda)_\w+_out)\(")


class _AotInductor:
    """Exports and packages the model once, and records each stage of that."""

    def __init__(self, capture: Capture, package: Path) -> None:
        self._capture = capture
        self._export = Export(capture, strict=False)
        self._package = package
        self._lowered: Program | None = None
        self._kernels: KernelMap | None = None
        self._error: Exception | None = None

    def run(self) -> None:
        capture = self._capture
        stage = self._export.record_captured()
        stage = capture.record(
            "post_grad", stage, required_at(StageKind.FROM_AOT), self._run_post_grad
        )
        capture.record("kernels", stage, required_at(StageKind.KERNELS), self._run_package)

    def _run_post_grad(self, stage: StageRun) -> None:
        stage.repeats = ("inductor:post_grad", "export_nonstrict:decomposed")
        try:
            self._compile()
        except Exception as error:
            if self._lowered is None:
                raise
            self._error = error
        program = self._lowered
        assert program is not None
        stage.add(program)
        stage.record_values(partial(_interpret, stage, program))

    def _compile(self) -> None:
        with hooked((Internals.lower, self._lower)):
            exported = self._export.programs["captured"]
            internals.compile_and_package(exported, package_path=str(self._package))

    def _lower(self, lower: Any, /, module: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        def freeze() -> None:
            self._lowered = Program(module, source_key="torch_fn", inference=True)

        call = partial(lower, module, *args, **kwargs)
        compiled, self._kernels = lower_observed(call, module, freeze)
        return compiled

    def _run_package(self, stage: StageRun) -> None:
        if self._error:
            raise self._error
        assert self._kernels is not None
        stage.kernels.append(_as_packaged(self._kernels, self._package))
        stage.compares_state = False  # the package keeps its own copy, out of reach

        def call(instance: Instance) -> Any:
            loaded = internals.load_package(str(self._package))
            return loaded(*instance.args, **instance.kwargs)

        stage.execute(call, backward=False)


def _interpret(stage: StageRun, program: Program, instance: Instance) -> Any:
    """Run the graph on copies of its weights, which are constants and must stay as they are."""
    held = (
        attribute
        for attribute in program.attributes.values()
        if isinstance(attribute, torch.Tensor)
    )
    stage.stand_ins = {id(attribute): attribute.clone() for attribute in held}
    return stage.run(program, leaves_of(instance))


def _as_packaged(kernels: KernelMap, package: Path) -> KernelMap:
    """Add the kernels that the package calls, and the provenance that ships in it."""
    with zipfile.ZipFile(package) as archive:

        def texts(ending: str) -> list[str]:
            return [archive.read(n).decode() for n in archive.namelist() if n.endswith(ending)]

        code, shipped = "".join(texts(".wrapper.cpp")), texts("kernel_information.json")
    facts = json.loads(shipped[0]) if shipped else {}
    return replace(
        kernels,
        graph="forward",
        code=code,
        built=tuple(dict.fromkeys(_CALLED.findall(code))),
        kernel_to_post={name: tuple(fact["post_grad_nodes"]) for name, fact in facts.items()},
        stack_traces={
            name: tuple(map(abridge_stack_trace, fact["stack_traces"]))
            for name, fact in facts.items()
        },
    )


def _run(capture: Capture) -> None:
    require_toolkit(capture.device)
    require_compiler(capture.device)
    with tempfile.TemporaryDirectory() as folder:
        _AotInductor(capture, Path(folder, "model.pt2")).run()


PIPELINE = Pipeline(
    _run,
    stages=("captured", "post_grad", "kernels"),
    pass_stages=("captured",),
    while_tracing=("is_compiling", "is_exporting"),
)
