"""A program of several compilations that profiles itself. Each line runs an op of its own."""

BLOCKS = """
from torch import nn


class Wave(nn.Module):
    def forward(self, x):
        y = x.sin()
        return y.erf()
"""
PASSES = """
def forget(graph):
    for node in graph.nodes:
        if "sigmoid" in node.name:
            del node.meta["stack_trace"]
"""
PROGRAM = """
import torch
from blocks import Wave
from passes import forget
from torch import nn
from torch.fx.traceback import annotate

torch._inductor.config.cpp.enable_kernel_profile = True


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.wave, self.weight = Wave(), nn.Parameter(torch.randn(8, 8))

    def forward(self, x):
        with annotate({"part": "a"}):
            hidden = self.wave(x)
        with annotate({"part": "b"}):
            product = hidden @ self.weight
        return product.tanh()


def twin(x):
    return x.exp()  # one


def other_twin(x):
    return x.exp()  # other


def uncached(x):
    squashed = x.sigmoid()
    return torch.bmm(squashed[None], squashed.T[None])


def branches(x):
    def taken(x):
        return x.atan() @ x

    def not_taken(x):
        return x.asinh() @ x

    y = torch.mm(x.T, x)
    return torch.cond(x.shape[0] > y.isnan().sum(), taken, not_taken, (y,))


tracked = {"post_grad_custom_post_pass": forget, "trace.provenance_tracking_level": 1}
compiled = [torch.compile(code, dynamic=False) for code in (Model(), twin, other_twin)]


def step():
    for function in compiled:
        function(torch.ones(4, 8, requires_grad=True)).sum().backward()
    with torch.no_grad():
        compiled[1](torch.ones(5, 8))  # a recompilation
        torch.compile(uncached, options=tracked)(torch.ones(4, 8))
        torch.compile(branches)(torch.ones(4, 8))


step()
with torch.profiler.profile(with_stack=True, record_shapes=True) as profiler:
    step()
    step()
profiler.export_chrome_trace("trace.json.gz")
"""


def place_of(text):
    """Return the `file:line` of the one line that holds this text."""
    files = {"program.py": PROGRAM, "blocks.py": BLOCKS, "passes.py": PASSES}
    (place,) = (
        f"{file}:{number}"
        for file, source in files.items()
        for number, line in enumerate(source.lstrip().split("\n"), start=1)
        if text in line
    )
    return place
