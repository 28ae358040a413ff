"""Readers of exported programs. Each is asked for the ops of one submodule."""

import copy

import torch
from _eager import Recorder, compare, list_ops, run_nodes
from torch.fx.passes.utils.source_matcher_utils import get_source_partitions

PART_AS_EAGER = {"missed": [], "taken": [], "result": "eager's"}


class Net(torch.nn.Module):
    """A block, with one op before it and a layer after it."""

    def __init__(self, block):
        super().__init__()
        self.block, self.head = block, torch.nn.Linear(3, 2, bias=False)

    def forward(self, x):
        return self.head(self.block(-x))


class Frozen(torch.nn.Module):
    def forward(self, x):
        y = x.sin()
        with torch.no_grad():
            y = y.exp()
        return y.cos()


def make_block():
    return torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Tanh())


def make_input():
    return torch.randn(4, 3)


def run_part(part, original):
    """Run a part that was cut from a model, and compare it with the submodule that it was."""
    x = make_input()
    with Recorder() as recorder:
        result = part(x)
    ops = compare([call.op for call in recorder.calls], list_ops(original, x, inside=""))
    return {**ops, "result": "eager's" if torch.equal(result, original(x)) else "another"}


def unflatten(block, path, *, strict):
    """Unflatten an exported `Net`, and run its submodule at this path."""
    model = Net(block)
    program = torch.export.export(model, (make_input(),), strict=strict)
    try:
        whole = torch.export.unflatten(program)
        return run_part(whole.get_submodule(path), model.get_submodule(path))
    except (AttributeError, NotImplementedError) as error:  # a path is absent, or has no forward
        return f"raises {type(error).__name__}"


def split_into_stages(block):
    """Split a block from the layer after it with `pipeline`, and run both stages."""
    from torch.distributed.pipelining import SplitPoint, pipeline

    model = torch.nn.Sequential(block, torch.nn.Linear(3, 2))
    try:
        pipe = pipeline(copy.deepcopy(model), (make_input(),), None, {"1": SplitPoint.BEGINNING})
    except AttributeError as error:
        return f"raises AttributeError: {error}"
    return [run_part(pipe.get_stage_module(index), layer) for index, layer in enumerate(model)]


def select(module, model, path, is_selected):
    """Compare what the selected nodes of an exported module run with eager's ops at this path."""
    x = make_input()
    selected = [op for node, ops in run_nodes(module, x).items() if is_selected(node) for op in ops]
    return compare(selected, list_ops(model, x, inside=path))


def partition(module, model, path):
    """Ask `get_source_partitions` for the class of the submodule at this path."""
    found = get_source_partitions(module.graph, [type(model.get_submodule(path))])
    nodes = {node for parts in found.values() for part in parts for node in part.nodes}
    return select(module, model, path, nodes.__contains__)


def filter_by_name(model, path, *, strict):
    """Ask torchao's filter, by which a quantizer's `set_module_name` finds a layer's nodes."""
    from torchao.quantization.pt2e.quantizer.utils import get_module_name_filter

    module = torch.export.export(model, (make_input(),), strict=strict).module()
    return select(module, model, path, get_module_name_filter(path))


def make_lora():
    import peft

    return peft.get_peft_model(Net(make_block()), peft.LoraConfig(r=2, target_modules=["head"]))
