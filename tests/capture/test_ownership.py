"""What a user's pass, pattern or decomposition asked for is the user's, whoever made it."""

import re
from functools import partial

import pytest
import torch
from torch import fx
from torch._decomp import decomposition_table
from torch._inductor import pattern_matcher as pm
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.graph_transform_observer import GraphTransformObserver
from torch.fx.passes.split_module import split_module

from conformance import audit, watch
from conformance.baselines.matching import Match, MatchIndex
from conformance.baselines.suite import Suite, shipped_cases
from conformance.capture.lineage.culprits import culprit_of_error
from conformance.capture.lineage.observer import current, observing
from conformance.data.options import Limits
from conformance.data.results import Finding
from conformance.run.runner import Runner
from conformance.torch_internals.source_files import TORCH, is_users_code

aten = torch.ops.aten
ABS = pm.CallFunction(aten.abs.default, pm.Arg())


class Model(torch.nn.Module):
    def forward(self, x):
        chance = x.sigmoid()
        positive = chance.abs()
        return positive.cos()


def trace(**options):
    return make_fx(Model(), tracing_mode="fake", **options)(torch.ones(3))


def isolated(function, *args):
    outcome = Runner("cpu", Limits()).start(partial(function, *args)).result()
    assert outcome.value is not None, f"{outcome.failure}\n{outcome.output}"
    return outcome.value


def name_maker(make):
    """The culprit of the one `relu`, or else `cos`, in the module that `make` returns."""
    with observing():
        nodes = make().graph.nodes
        made = [node for node in nodes if node.name.startswith(("relu", "lowered"))]
        (node,) = made or [node for node in nodes if node.name.startswith("cos")]
        culprit = current().descent.of(node).authors["node"].culprit
    return culprit.function, culprit.is_users, (culprit.through or "").rpartition(":")[2]


def apply_in_inductor(register):
    """Apply a pattern as Inductor does one that was added to its own passes."""
    module, patterns = trace(), pm.PatternMatcherPass()
    register(patterns)
    GraphTransformObserver(module, "pass_pattern_0").apply_graph_pass(patterns.apply)
    return module


def by_example():
    def handler(match, x):
        match.replace_by_example(torch.relu, [x])

    return apply_in_inductor(lambda to: pm.register_graph_pattern(ABS, pass_dict=to)(handler))


def by_lowering():
    def lowered(match, x):
        return x

    return apply_in_inductor(lambda to: pm.register_lowering_pattern(ABS, pass_dict=to)(lowered))


class Fusion:
    def search(self, x):
        return x.abs()

    def replacement(self, x):
        return x.relu()


def by_replacement(search=lambda x: x.abs(), replacement=lambda x: x.relu()):
    arguments = search, replacement, [torch.ones(3)], pm.fwd_only
    return apply_in_inductor(partial(pm.register_replacement, *arguments))


def by_bound_methods():
    return by_replacement(Fusion().search, Fusion().replacement)


def rewrite(module):
    fx.replace_pattern(module, lambda x: aten.abs.default(x), lambda x: aten.relu.default(x))
    return module


def by_replace_pattern():
    return rewrite(trace())


def by_transformer():
    return fx.Transformer(trace()).transform()


def by_graph_copy():
    graph, original = fx.Graph(), trace().graph
    for node in original.nodes:  # as at a stage; until then, a copy has the author of its original
        current().descent.freeze(node)
    graph.output(graph.graph_copy(original, {}))
    return fx.GraphModule({}, graph)


def by_proxies():
    graph = fx.Graph()
    graph.output(fx.Proxy(graph.placeholder("x")).relu().node)
    return fx.GraphModule({}, graph)


def by_compiler_in_custom_pass():
    def retrace(module):
        return make_fx(lambda x: x.relu())(torch.ones(3))

    return GraphTransformObserver(trace(), "custom_backend_passes_cpu").apply_gm_pass(retrace)


def decompose(x, *_):
    return x.relu()


def by_table():
    return trace(decomposition_table={aten.abs.default: decompose})


def by_export_table():
    program = torch.export.export(Model(), (torch.ones(3),))
    return program.run_decompositions({aten.abs.default: decompose})


def by_export_table_for_composite_op():
    program = torch.export.export(torch.nn.Linear(3, 3), (torch.ones(3),))
    return program.run_decompositions({aten.linear.default: decompose})


@pytest.mark.parametrize(
    ("make", "function", "through"),
    [
        (by_example, "handler", "replace_by_example"),
        (by_lowering, "lowered", "apply"),
        (by_replacement, "<lambda>", "apply"),
        (by_bound_methods, "replacement", "apply"),
        (by_replace_pattern, "rewrite", "_replace_pattern"),
        (by_transformer, "by_transformer", "create_node"),
        (by_graph_copy, "by_graph_copy", ""),
        (by_proxies, "by_proxies", "create_node"),
        (by_compiler_in_custom_pass, "retrace", "create_node"),
        (by_table, "decompose", "create_node"),
        (by_export_table, "decompose", "functional_call"),
        (by_export_table_for_composite_op, "decompose", "functional_call"),
    ],
)
def test_the_users_function_is_the_culprit_and_torchs_helper_is_named(make, function, through):
    assert isolated(name_maker, make) == (function, True, through)


def symbolic():
    return fx.symbolic_trace(Model())


def exported():
    return torch.export.export(Model(), (torch.ones(3),))


def split():
    return split_module(trace(), None, lambda node: 0).submod_0


def torchs_decomposition():
    table = {aten.relu.default: decomposition_table[aten.relu.default]}
    return make_fx(lambda x: x.relu().cos(), decomposition_table=table)(torch.ones(3))


def custom_op():
    torch.library.define("mine::rectify", "(Tensor x) -> Tensor")
    torch.library.impl("mine::rectify", "CompositeImplicitAutograd", decompose)

    class Rectifier(torch.nn.Module):
        def forward(self, x):
            return torch.ops.mine.rectify(x)

    return torch.export.export(Rectifier(), (torch.ones(3),)).run_decompositions()


def autograd_function():
    class Rectify(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.relu()

    return make_fx(lambda x: Rectify.apply(x))(torch.ones(3))


@pytest.mark.parametrize(
    "make", [trace, symbolic, exported, split, torchs_decomposition, custom_op, autograd_function]
)
def test_what_torch_traces_or_compiles_for_the_user_is_torchs(make):
    assert isolated(name_maker, make)[1] is False


@pytest.mark.parametrize(
    ("file", "is_users"),
    [("vllm/fusion.py", True), ("torchao/qat_utils.py", False), ("torch/fx/graph.py", False)],
)
def test_an_installed_package_is_the_users_unless_shipped_entries_speak_for_it(file, is_users):
    assert is_users_code(str(TORCH.parent / file)) is is_users


def name_raiser(run):
    with pytest.raises(Exception, match=r"shape|no model") as raised:
        run()
    culprit = culprit_of_error(raised.value)
    return culprit.function, culprit.is_users, bool(culprit.through)


def test_an_error_is_the_users_in_a_decomposition_and_not_in_a_traced_model():
    def reshape(x):
        return x.view(7)

    class Refusing(torch.nn.Module):
        def forward(self, x):
            raise ValueError("no model")

    decomposing = partial(trace, decomposition_table={aten.abs.default: reshape})
    assert isolated(name_raiser, decomposing)[:2] == ("reshape", True)
    exporting = partial(torch.export.export, Refusing(), (torch.ones(3),))
    assert isolated(name_raiser, exporting) == ("forward", False, True)


def test_an_audit_fails_a_pass_that_leaves_its_work_to_replace_pattern():
    passes = {"captured": [rewrite]}
    options = {"pipelines": ["export_strict"], "stop_after": ["captured"], "check": False}
    new = audit(Model(), (torch.ones(3),), passes=passes, **options).new
    assert {(finding.culprit.function, finding.culprit.is_users) for finding in new} == {
        ("rewrite", True)
    }
    assert "replace-pattern-drops-metadata" in {finding.cause for finding in new}


def watch_handler(edit):
    patterns = pm.PatternMatcherPass()

    @pm.register_graph_pattern(ABS, pass_dict=patterns)
    def _(match, x):
        edit(match, x)

    with watch(check=False) as watched:
        options = {"post_grad_custom_post_pass": patterns.apply}
        torch.compile(Model(), options=options)(torch.ones(3))
    return {(new.culprit.function, new.culprit.is_users) for new in watched.new}


@pytest.mark.parametrize(
    "edit",
    [
        lambda match, x: match.replace_by_example(lambda x: x, [x]),
        lambda match, x: x.meta.pop("stack_trace"),
    ],
    ids=["through torch", "by hand"],
)
def test_a_watch_fails_a_handler_that_is_named_as_torchs_are(edit):
    assert isolated(watch_handler, edit) == {("_", True)}


def name_maker_in_inductor():
    from torch._inductor.decomposition import decompositions, register_decomposition

    decompositions.pop(aten.abs.default, None)
    register_decomposition(aten.abs.default)(decompose)
    makers = []

    def look(graph):
        (node,) = graph.find_nodes(op="call_function", target=aten.relu.default)
        makers.append(current().descent.of(node).authors["node"].culprit)

    with observing():
        options = {"post_grad_custom_pre_pass": look}
        torch.compile(Model(), options=options)(torch.ones(3))
    return [(maker.function, maker.is_users) for maker in makers]


def test_a_decomposition_that_is_registered_with_inductor_is_the_users():
    assert isolated(name_maker_in_inductor) == [("decompose", True)]


def test_no_shipped_entry_can_name_a_users_file():
    matches = [match for defect in Suite(shipped_cases()).defects() for match in defect.match]
    folders = {re.split("[/:]", name)[0] for match in matches for name in match.culprit or ()}
    assert folders == {"torch", "torchao", "<meta kernel>"}


@pytest.mark.parametrize(("wanted", "found"), [("_", [0]), ("fuse._", [0]), ("fold._", [])])
def test_a_nameless_handler_goes_by_the_function_around_it_and_by_its_own_name(wanted, found):
    index = MatchIndex([Match("stack_trace", pattern=wanted)])
    finding = Finding("stack_trace", "missing", pattern="fuse._")
    assert list(index.positions(finding, "case", "inductor")) == found
