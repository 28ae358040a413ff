"""A later graph is tied by its lineage, and by values and neighbours where it has none."""

import random

from hand_built import call, calls_by_node, eager_run, first_stage, later_stage, line
from msgspec.structs import replace

from conformance.data.trace import Graph, GraphNode, Stage
from conformance.judge.tying.ties import Ties

EAGER = eager_run(("sin", 1), ("addmm", 2), ("relu", 3), ("sin", 4), backward=[(2, "where", 5)])
FIRST = first_stage(
    call("sin", 1, id=1), call("addmm", 2, id=2), call("relu", 3, id=3), call("sin_1", 4, id=4)
)
X = GraphNode("x", "input", "input")


def tie(stage, eager=EAGER, first=FIRST):
    return Ties(eager, stage, Ties(eager, first, {}).ancestors()).origins


def tie_nodes(*nodes):
    return calls_by_node(tie(later_stage(X, *nodes)))


def test_the_worked_example():
    assert tie_nodes(
        call("sin", 4, inputs=["x"], parents=[1]),
        call("clone", 7, inputs=["sin"]),
        call("mm", 8, inputs=["clone"], parents=[2]),
        call("add_relu", 3, inputs=["mm"], parents=[2, 3], derived="replaced"),
    ) == {
        "sin": ("disagrees", []),
        "clone": ("serves", [1]),
        "mm": ("traced", [1]),
        "add_relu": ("replaced", [1, 2]),
    }


def test_a_backward_node_stands_for_the_backward_of_its_parents_call():
    node = call("where", 5, parents=[3], phase="backward", derived="differentiated")
    (origins,) = tie(later_stage(node, role="backward")).values()
    assert [(step.call, step.phase) for step in origins.steps] == [(2, "backward")]


def test_values_tie_a_node_without_lineage():
    ties = tie_nodes(call("gelu", 3, inputs=["x"]), call("sin", 4, inputs=["gelu"], parents=[4]))
    assert ties["gelu"] == ("values", [2, 3])


def test_a_node_without_users_takes_the_origins_of_its_inputs():
    ties = tie_nodes(call("relu", 3, parents=[3]), call("_assert_async", inputs=["relu"]))
    assert ties["_assert_async"] == ("serves", [2])


def test_a_node_with_nothing_to_go_by_stays_untied():
    assert tie_nodes(call("full", 9)) == {"full": ("unknown", [])}
    assert tie_nodes(call("full", runs=())) == {"full": ("never ran", [])}


def test_an_untied_parent_leaves_its_child_untied_whatever_its_values():
    assert tie_nodes(call("relu", 3, inputs=["x"], parents=[99])) == {"relu": ("unknown", [])}


def test_a_getitem_stands_for_the_call_that_it_unpacks():
    getitem = call("getitem", 2, inputs=["addmm"], op="operator.getitem", unpacks=True)
    assert tie_nodes(call("addmm", 2, parents=[2]), getitem)["getitem"] == ("unpacks", [1])


def test_a_rebuilt_view_may_stand_for_the_calls_that_share_its_memory():
    eager = eager_run(("select", 1), ("mul", 2), aliases={1: (0,)})
    first = first_stage(call("select", 1, id=1), call("mul", 2, id=2))
    later = later_stage(call("select", 1, parents=[2], views=True), call("mul", 2, parents=[2]))
    assert calls_by_node(tie(later, eager, first)) == {
        "select": ("traced", [0, 1]),
        "mul": ("traced", [1]),
    }


def test_a_node_made_from_a_higher_order_op_may_stand_for_a_call_in_its_body():
    body = Graph("body", "forward", (call("relu", 3, parents=[3]),), within=("cond",))
    outer = Graph("forward", "forward", (call("cond", parents=[2], subgraphs=("body",), id=5),))
    earlier = Ties(EAGER, FIRST, {}).ancestors()
    earlier |= Ties(EAGER, Stage("nested", graphs=(outer, body)), earlier).ancestors()
    later = later_stage(call("clamp", 3, parents=[5]), call("cond", parents=[5], derived="kept"))
    assert calls_by_node(Ties(EAGER, later, earlier).origins) == {
        "clamp": ("traced", [1, 2]),
        "cond": ("kept", [1]),
    }


def test_the_call_of_a_nested_graph_has_no_origin():
    assert tie_nodes(call("submod", 3, parents=[3], calls_graph=True))["submod"][1] == []


def test_after_any_splits_and_fusions_a_node_has_the_calls_of_its_ancestors_whatever_it_claims():
    for seed in range(100):
        rng = random.Random(seed)
        eager = eager_run(*(("sin", number) for number in range(1, 9)))
        first = first_stage(*(call(f"sin_{index}", index + 1, id=index) for index in range(8)))
        earlier, true_calls = Ties(eager, first, {}).ancestors(), {i: {i} for i in range(8)}
        for stage in range(1, 5):
            nodes = [
                call(f"op_{number}", number, id=number, parents=rng.sample(list(true_calls), count))
                for number in range(100 * stage, 100 * stage + 8)
                for count in [rng.randint(1, 2)]
            ]
            true_calls = {
                node.id: set().union(*(true_calls[parent.id] for parent in node.parents))
                for node in nodes
            }
            lying = [replace(node, frames=line(rng.randrange(8))) for node in nodes]
            ties = Ties(eager, later_stage(*lying), earlier)
            expected = {node.name: ("traced", sorted(true_calls[node.id])) for node in nodes}
            assert calls_by_node(ties.origins) == expected, seed
            earlier |= ties.ancestors()
