"""A first graph is tied to eager by the ops that it runs."""

import random

import pytest
from hand_built import call, calls_by_node, eager_run, first_stage, line, tensor

from conformance.judge.tying.alignment import Alignment


def align(eager, *nodes, role="forward"):
    return calls_by_node(Alignment(eager, first_stage(*nodes, role=role)).origins)


def test_the_worked_example():
    eager = eager_run(("sin", 1), ("sin", 1), ("rand", 2), ("mul", 3))
    assert align(eager, call("sin", 1), call("rand", 9), call("sym_size"), call("mul", 3)) == {
        "sin": ("aligned", [0, 1]),
        "rand": ("aligned", [2]),
        "sym_size": ("placed", [2, 3]),
        "mul": ("aligned", [3]),
    }


def test_results_tell_calls_of_one_op_apart():
    eager = eager_run(("sin", 1), ("sin", 2), ("sin", 3))
    assert align(eager, call("sin", 2)) == {"sin": ("aligned", [1])}


def test_order_tells_equal_results_apart():
    eager = eager_run(("sin", 1), ("cos", 2), ("sin", 1))
    ties = align(eager, call("sin", 1), call("cos", 2), call("sin_1", 1))
    assert (ties["sin"], ties["sin_1"]) == (("aligned", [0]), ("aligned", [2]))


def test_another_result_pairs_only_in_the_same_shape_and_gap():
    eager = eager_run(("sin", 1), ("rand", 2), ("cos", 3))
    longer = call("rand", runs=((tensor(9, size=4),),))
    assert align(eager, call("sin", 1), longer, call("cos", 3))["rand"][0] == "placed"
    assert align(eager, call("sin", 1), call("cos", 3), call("rand", 9))["rand"][0] == "placed"


@pytest.mark.parametrize(("role", "phase"), [("forward", "forward"), ("backward", "backward")])
def test_forward_and_backward_are_aligned_apart(role, phase):
    eager = eager_run(("mul", 1), backward=[(0, "mul", 1)])
    (origins,) = Alignment(eager, first_stage(call("mul", 1), role=role)).origins.values()
    assert [step.phase for step in origins.steps] == [phase]


def test_a_joint_graph_has_both():
    eager = eager_run(("mul", 1), backward=[(0, "mul", 1)])
    origins = Alignment(eager, first_stage(call("mul", 1), call("mul_1", 1), role="joint")).origins
    phases = [[step.phase for step in tie.steps] for tie in origins.values()]
    assert phases == [["forward"], ["backward"]]


def test_what_a_node_claims_is_not_read():
    eager = eager_run(("sin", 1), ("sin", 1))
    ties = align(eager, call("sin", 1, frames=line(1)), call("sin_1", 1, frames=line(0)))
    assert ties == {"sin": ("aligned", [0]), "sin_1": ("aligned", [1])}


def test_whatever_a_compiler_drops_and_adds_each_other_node_gets_just_its_own_call():
    for seed in range(200):
        rng = random.Random(seed)
        ops = [(rng.choice(["sin", "cos", "mul"]), number) for number in range(1, 20)]
        kept = sorted(rng.sample(range(len(ops)), rng.randint(1, len(ops))))
        nodes = [call(f"{ops[index][0]}_{index}", ops[index][1]) for index in kept]
        expected = {
            node.name: ("aligned", [index]) for node, index in zip(nodes, kept, strict=True)
        }
        for extra in range(rng.randint(0, 4)):
            nodes.insert(rng.randint(0, len(nodes)), call(f"clone_{extra}", 100 + extra))
        ties = align(eager_run(*ops), *nodes)
        assert {name: ties[name] for name in expected} == expected, seed
        assert {how for name, (how, _) in ties.items() if name not in expected} <= {"placed"}, seed


def test_a_node_that_runs_no_op_is_placed_between_its_neighbours():
    for seed in range(100):
        rng = random.Random(seed)
        before, after = sorted(rng.sample(range(10), 2))
        eager = eager_run(*(("sin", number) for number in range(1, 11)))
        ties = align(eager, call("sin", before + 1), call("sym_size"), call("sin_1", after + 1))
        assert ties["sym_size"] == ("placed", list(range(before, after + 1))), seed
