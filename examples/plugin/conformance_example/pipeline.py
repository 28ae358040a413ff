"""torch.fx's symbolic tracer, then its common subexpression elimination as a stage of its own."""

from torch import fx
from torch.fx.passes.dialect.common.cse_pass import CSEPass

from conformance.extending import START, Capture, Pipeline, Program, StageRun

# The built-in rules that apply: this tracer records lines and modules, and nothing else.
SUPPLIES = ("stack_trace", "module_stack")


def run(capture: Capture) -> None:
    modules: dict[str, fx.GraphModule] = {}

    def trace(stage: StageRun) -> None:
        tracer = fx.Tracer()
        tracer.record_stack_traces = True
        graph = tracer.trace(capture.instance().model)
        modules["traced"] = fx.GraphModule(tracer.root, graph)
        execute(stage, modules["traced"])

    def deduplicate(stage: StageRun) -> None:
        execute(stage, CSEPass()(modules["traced"]).graph_module)

    traced = capture.record("traced", START, SUPPLIES, trace)
    capture.record("deduplicated", traced, SUPPLIES, deduplicate)


def execute(stage: StageRun, module: fx.GraphModule) -> None:
    """Run the graph node by node, which ties its nodes to eager's ops and checks its results."""
    program = Program(module)
    stage.execute(lambda instance: stage.run(program, instance.args), backward=True, holder=module)


PIPELINE = Pipeline(run, stages=("traced", "deduplicated"))
