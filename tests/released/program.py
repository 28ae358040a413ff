"""A user's program, written against the release. It prints `done` if all is as it was then."""

import sys
from pathlib import Path

import msgspec
import torch

from conformance import (
    Audit,
    AuditError,
    Case,
    InputError,
    Kernel,
    Mesh,
    Node,
    Probe,
    Rejects,
    Tolerance,
    UnsupportedError,
    audit,
    extending,
    plugin,
    results,
    trace,
)
from conformance.extending import (
    CORRECT,
    START,
    UNJUDGED,
    Capture,
    Exempt,
    Fault,
    Instance,
    Outcome,
    Pipeline,
    Program,
    Rule,
    StageRun,
    Subject,
)


class Model(torch.nn.Module):
    def forward(self, x):
        y = x.sin()
        return y.cos().tanh()


def traced(capture: Capture) -> None:
    def run(stage: StageRun) -> None:
        tracer = torch.fx.Tracer()
        tracer.record_stack_traces = True
        instance: Instance = capture.instance()
        graph = tracer.trace(instance.model)
        module = torch.fx.GraphModule(tracer.root, graph)
        program = Program(module)
        stage.execute(lambda each: stage.run(program, each.args), backward=True, holder=module)

    capture.record("traced", START, ("stack_trace",), run)


def absent(capture: Capture) -> None:
    raise extending.UnsupportedError("needs a toolchain")


def judge(subject: Subject) -> Outcome | None:
    node: trace.GraphNode = subject.node
    if node.kind != "call":
        return None
    step: trace.Step = subject.truth
    assert step in subject.origins.steps
    assert subject.graph in subject.tied.stage.graphs and node.runs[0][0].type.shape == (3,)
    outcomes = {"sin": CORRECT, "cos": Exempt("cosines are fine"), "tanh": UNJUDGED}
    name = step.function.rpartition(".")[2]
    return Fault("wrong", "no y", "y") if step.frame.text == "y = x.sin()" else outcomes[name]


TRACED, ABSENT, RULE = Pipeline(traced, ("traced",)), Pipeline(absent, ("none",)), Rule(judge)


def declarations():
    case = Case(
        Model,
        lambda: (torch.randn(3),),
        expect=[Node("sin", stage="captured", line="y = x.sin()"), Kernel(["sin"], kind="extern")],
        rejects=[Rejects("dynamo", ValueError, "no")],
        mesh=Mesh({"dp": 2}, ranks="fake"),
        tolerance=Tolerance(rtol=0.1, atol=0.2),
    )
    assert (case.mesh.dims, case.rejects[0].error_name) == ({"dp": 2}, "ValueError")
    assert Probe(lambda: 1, 1).expected == 1
    assert extending.UnsupportedError is UnsupportedError
    assert callable(plugin.pytest_addoption) and callable(plugin.pytest_configure)
    try:
        Case(Model, inputs=())
    except InputError:
        return
    raise AssertionError("bad input was accepted")


def audits():
    options = {"pipelines": ["traced", "absent"], "device": "cpu", "timeout": 200, "passes": {}}
    try:
        audit(Model(), (torch.randn(3),), {}, backends=[], check=True, **options)
    except AuditError as error:
        result: Audit = error.result
    assert not result.ok and not result.known
    assert [(each.check, each.source) for each in result.new] == [("own", "y = x.sin()")]
    cell, unsupported = result.report.cells
    assert (cell.status, unsupported.status) == (results.Status.FAILED, "unsupported")
    assert cell.coverage[0].fields["own"] == results.FieldTally(0, 1, 1, {"cosines are fine": 1})


def stored():
    text = (Path(__file__).parent / "format_1" / "report.json").read_bytes()
    report = msgspec.json.decode(text, type=results.Report)
    assert (report.format, results.exit_status(report)) == (1, 0) and results.REPORT_FORMAT >= 1
    cell: results.Cell = next(each for each in report.cells if each.pipeline == "inductor")
    assert results.status_of(cell.findings) is results.Status.KNOWN
    assert isinstance(cell.findings[0], results.Finding)
    assert isinstance(cell.coverage[0], results.Coverage)
    assert report.environment == results.Environment("2.13.0+cpu", "3.11.7", "cpu")
    assert results.Shard(1, 2, "digest").count == 2
    assert isinstance(cell.stages[-1].kernels[0], trace.KernelMap)


if __name__ == "__main__":
    for check in declarations, audits, stored:
        check()
    sys.stdout.write("done\n")
