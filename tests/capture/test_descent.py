"""A pass's new nodes get the parents of the nodes that they replace."""

import operator
import random

import pytest
import torch
from torch import fx

from conformance.capture.lineage.observer import current, observing
from conformance.data.trace import Author


@pytest.fixture(autouse=True)
def observed():
    with observing():
        yield


def freeze(graph):
    """Return the nodes' names by their new ids."""
    return {current().descent.freeze(node)[0]: node.name for node in graph.nodes}


def parents(graph, names):
    """Return the names of each call's parents."""
    descent = current().descent
    descent.assign_parents(graph, force=True)
    return {
        node.name: {names[parent.id] for parent in descent.of(node).parents}
        for node in graph.nodes
        if node.op == "call_function"
    }


def chain(*functions):
    """Return a graph that applies the functions in turn, its nodes, and their frozen names."""
    graph = fx.Graph()
    nodes = [graph.placeholder("x")]
    for function in functions:
        nodes.append(graph.call_function(function, (nodes[-1],)))
    graph.output(nodes[-1])
    return graph, nodes, freeze(graph)


def add_before(node, function, *args):
    with node.graph.inserting_before(node):
        return node.graph.call_function(function, args)


def erase_for(old, new):
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)


def test_the_worked_example():
    graph, (x, mm, add, relu), names = chain(torch.mm, torch.add, torch.relu)
    erase_for(add, add_before(add, torch.addmm, add_before(add, torch.t, x)))
    graph.erase_node(mm)
    assert parents(graph, names) == {"t": {"mm", "add"}, "addmm": {"mm", "add"}, "relu": {"relu"}}
    assert current().descent.of(relu).derived == "kept"


def test_an_input_that_has_another_user_is_not_absorbed():
    graph, (x, sin, cos, tan), names = chain(torch.sin, torch.cos, torch.tan)
    tan.args = (cos, sin)
    names = freeze(graph)
    erase_for(cos, add_before(cos, torch.exp, x))
    assert parents(graph, names)["exp"] == {"cos"}


def test_a_node_between_two_others_has_both_as_parents():
    graph, (_, sin, cos), names = chain(torch.sin, torch.cos)
    cos.replace_input_with(sin, add_before(cos, torch.clone, sin))
    assert parents(graph, names) == {"sin": {"sin"}, "clone": {"sin", "cos"}, "cos": {"cos"}}


def test_the_survivor_of_two_duplicates_stands_for_both():
    graph, (x, sin, cos), _ = chain(torch.sin, torch.cos)
    twin = add_before(cos, torch.sin, x)
    cos.args = (sin, twin)
    names = freeze(graph)
    erase_for(twin, sin)
    assert parents(graph, names)["sin"] == {"sin", "sin_1"}


def test_removing_a_node_gives_its_input_no_parent():
    graph, (_, sin, clone, _), names = chain(torch.sin, torch.clone, torch.cos)
    erase_for(clone, sin)
    assert parents(graph, names) == {"sin": {"sin"}, "cos": {"cos"}}
    assert [names[number] for number in current().descent.of(sin).stands_in_for] == ["clone"]


def test_a_call_that_nothing_uses_has_no_parents():
    graph, (_, sin, cos), names = chain(torch.sin, torch.cos)
    add_before(cos, print, sin)
    assert parents(graph, names)["print_1"] == set()


def test_a_node_that_is_rewritten_in_place_absorbs_the_input_that_it_drops():
    graph, (x, mm, add), names = chain(torch.mm, torch.add)
    add.target, add.args = torch.addmm, (x,)
    graph.erase_node(mm)
    assert parents(graph, names) == {"add": {"mm", "add"}}


def test_copying_meta_makes_no_parent():
    graph, (x, sin, cos), names = chain(torch.sin, torch.cos)
    cos.meta["stack_trace"] = "cos"
    exp = add_before(sin, torch.exp, x)
    exp.meta = cos.meta
    erase_for(sin, exp)
    assert parents(graph, names)["exp"] == {"sin"}


def test_a_copy_of_the_graph_has_the_parents_of_the_edited_original():
    graph, (x, sin, _), names = chain(torch.sin, torch.cos)
    erase_for(sin, add_before(sin, torch.exp, x))
    copy = fx.Graph()
    copy.output(copy.graph_copy(graph, {}))
    assert parents(copy, names) == {"exp": {"sin"}, "cos": {"cos"}}


def random_graph(rng):
    """Return a graph in which the output depends on every node."""
    graph = fx.Graph()
    nodes = [graph.placeholder("x")]
    for _ in range(rng.randint(3, 10)):
        inputs = rng.sample(nodes, min(len(nodes), rng.randint(1, 2)))
        nodes.append(graph.call_function(operator.add, tuple(inputs)))
    graph.output([node for node in nodes if not node.users])
    return graph


# Each rewrite returns the true parents of its new nodes, given those of the old ones.


def swap(old, true):
    new = add_before(old, torch.sub, *old.args)
    erase_for(old, new)
    return {new: true[old]}


def decompose(old, true):
    first = add_before(old, torch.mul, *old.args)
    second = add_before(old, torch.neg, first)
    erase_for(old, second)
    return {first: true[old], second: true[old]}


def fuse(old, true):
    inner = next(
        (node for node in old.all_input_nodes if node in true and len(node.users) == 1), None
    )
    if inner is None:
        return {}
    new = add_before(old, torch.addcmul, *inner.args, *(a for a in old.args if a is not inner))
    erase_for(old, new)
    old.graph.erase_node(inner)
    return {new: true[old] | true[inner]}


def remove(old, true):
    """Give a node's users to its input, as for a needless `clone`."""
    if old.args[0].target is not old.target:  # else it would be a duplicate of that input
        erase_for(old, old.args[0])
    return {}


def put_between(user, true):
    source = next((node for node in user.all_input_nodes if node in true), None)
    if source is None:
        return {}
    new = add_before(user, torch.clone, source)
    user.replace_input_with(source, new)
    return {new: true[source] | true[user]}


def rewrite_in_place(old, true):
    old.target, old.args = torch.div, (*old.args, old.args[0])
    return {}


def copy_graph(graph, true):
    copy, copies = fx.Graph(), {}
    copy.output(copy.graph_copy(graph, copies))
    return copy, {copies[node]: true[node] for node in graph.nodes if node in true}


def rewrite_at_random(seed, rewrites, *, in_one_pass):
    """Return the parents that lineage gives each call, and its true ones."""
    rng = random.Random(seed)
    graph = random_graph(rng)
    names = freeze(graph)
    true = {node: {node.name} for node in graph.nodes if node.op == "call_function"}
    rewritable = dict(true)
    for _ in range(rng.randint(1, 6)):
        if candidates := [node for node in graph.nodes if node in rewritable and node.users]:
            true |= rng.choice(rewrites)(rng.choice(candidates), rewritable)
        if not in_one_pass:
            current().descent.assign_parents(graph, force=True)
            if rng.random() < 0.3:
                graph, true = copy_graph(graph, true)
            rewritable = dict(true)
    return parents(graph, names), {node.name: true[node] for node in graph.nodes if node in true}


def test_after_any_sequence_of_passes_lineage_names_the_true_parents():
    rewrites = [swap, decompose, fuse, remove, put_between, rewrite_in_place]
    for seed in range(300):
        found, true = rewrite_at_random(seed, rewrites, in_one_pass=False)
        assert found == true, seed


def test_after_any_replacements_within_one_pass_lineage_names_the_true_parents():
    for seed in range(300):
        found, true = rewrite_at_random(seed, [swap, decompose, fuse], in_one_pass=True)
        assert found == true, seed


def test_a_change_outside_any_pass_leaves_the_blame_on_a_pass_that_changed_the_field():
    _graph, (_, sin), _ = chain(torch.sin)
    descent, overwriter = current().descent, Author("overwriter", None, None)
    descent.review([sin], None)
    sin.meta["stack_trace"] = "another node's"
    descent.review([sin], overwriter)
    copy = fx.Graph().node_copy(sin, lambda _: None)
    copy.meta |= {"stack_trace": "a third", "custom": {"stage": 1}}
    descent.review([copy], None)
    history = descent.of(copy)
    assert history.authors["stack_trace"] == overwriter
    assert history.authors["annotations"] == history.inserter != overwriter
