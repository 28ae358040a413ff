"""The truth for every reader: the ops that eager runs, each with its modules and its line.

It uses only torch, and none of the harness's rules, so these cases also test those rules.
"""

import traceback
from collections import Counter
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.module_tracker import ModuleTracker

AS_EAGER = {"missed": [], "taken": []}
_BOOKKEEPING = ("detach", "_assert_tensor_metadata")  # of autograd, and of export


class Call(NamedTuple):
    op: str
    modules: set  # the paths of those that it ran in, forward or backward
    frames: list


class Recorder(TorchDispatchMode):
    def __init__(self, tracker=None):
        super().__init__()
        self.tracker, self.calls = tracker, []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if name_op(op) not in _BOOKKEEPING:
            parents = self.tracker.parents if self.tracker else ()
            paths = {name.partition(".")[2] for name in parents}
            self.calls.append(Call(name_op(op), paths, traceback.extract_stack()))
        return op(*args, **(kwargs or {}))


def name_op(op):
    return getattr(op, "overloadpacket", op).__name__


def record(model, x, *, backward=False):
    """Run the model, and return its calls of ATen ops."""
    gradient = torch.ones_like(model(x.clone())) if backward else None
    with ModuleTracker() as tracker, Recorder(tracker) as recorder:
        result = model(x)
        if backward:
            result.backward(gradient)
    return recorder.calls


def list_ops(model, x, *, inside):
    """Return the ops that eager runs in the submodule that has this path."""
    return [call.op for call in record(model, x) if inside in call.modules]


def run_nodes(module, x):
    """Run a graph, and return for each of its nodes the ATen ops that it runs."""
    ops = {}

    class Noting(torch.fx.Interpreter):
        def run_node(self, node):
            with Recorder() as recorder:
                result = super().run_node(node)
            ops[node] = [call.op for call in recorder.calls]
            return result

    Noting(module).run(x)
    return ops


def compare(selected, true):
    """Say which of the true ops a reader missed, and which others it took."""
    selected, true = Counter(selected), Counter(true)
    return {
        "missed": sorted((true - selected).elements()),
        "taken": sorted((selected - true).elements()),
    }
