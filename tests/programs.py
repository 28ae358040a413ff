"""A hypothesis strategy for small models, as source text.

Every value is a 4x4 tensor, so that any two of them can be combined.
"""

from hypothesis import strategies as st

DTYPES = ["float32", "float64", "bfloat16"]
UNARY = [
    "{a}.sin()",
    "torch.tanh({a})",
    "{a}.relu()",
    "F.gelu({a})",
    "{a}.softmax(-1)",
    "{a} * 2",
    "{a} + 1",
    "1 - {a}",
    "{a}.double().cos().to({a}.dtype)",
    "({a} > 0).to({a}.dtype)",
    "{a}.sum(0, keepdim=True).expand(4, 4) / 4",
    "torch.cat({a}.chunk(2)[::-1])",
    "{a}.clone()",
    "self.linear({a})",
    "self.norm({a})",
    "self.block({a})",
]
VIEWS = ["{a}.t()", "{a}.view(4, 4)", "{a}[:]", "{a}.unsqueeze(0).squeeze(0)", "{a}.contiguous()"]
BINARY = ["{a} + {b}", "{a} * {b}", "{a} @ {b}", "torch.where({a} > 0, {a}, {b})", "{a} - {b}"]
# Each works on a fresh value, which autograd has not saved and which is no leaf.
IN_PLACE = [
    ["{new}.mul_(2)"],
    ["{new}.add_({b})"],
    ["{new}.relu_()"],
    ["{new}[0] = {b}[1]"],
    ["row = {new}[1]", "row.mul_(3)"],
    ["flat = {new}.t()", "flat.add_(1)"],
    ["part = {new}[:2]", "{new}.sub_(1)", "{new} = {new} * part.sum(0)"],
]
ANNOTATIONS = ['{"stage": 0}', '{"stage": 1}', '{"bucket": "a"}', '{"stage": 2, "flag": True}']

TEMPLATE = """\
import torch
import torch.nn.functional as F
from torch.fx.traceback import annotate

from conformance import Case


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = torch.nn.Linear(4, 4, bias=False)

    def forward(self, x):
        with annotate({{"block": 1}}):
            y = self.inner(x).sigmoid()
        return x + y


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)
        self.norm = torch.nn.LayerNorm(4)
        self.block = Block()

    def forward(self, v0, v1):
{body}


case = Case(
    model=lambda: Model().to(torch.{dtype}),
    inputs=lambda: (
        torch.randn(4, 4, dtype=torch.{dtype}, requires_grad=True),
        torch.randn(4, 4, dtype=torch.{dtype}),
    ),
)
"""


@st.composite
def programs(draw):
    lines, depth, count = [], 0, 2

    def emit(text):
        lines.append("    " * (2 + depth) + text)

    for _ in range(draw(st.integers(4, 12))):
        depth = draw(st.integers(0, depth))
        if depth < 3 and draw(st.booleans()):
            emit(f"with annotate({draw(st.sampled_from(ANNOTATIONS))}):")
            depth += 1
        recent = st.integers(max(0, count - 3), count - 1)
        names = {
            "a": f"v{draw(recent)}",
            "b": f"v{draw(st.integers(0, count - 1))}",
            "new": f"v{count}",
        }
        pool = draw(st.sampled_from([UNARY, UNARY, VIEWS, BINARY, IN_PLACE]))
        choice = draw(st.sampled_from(pool))
        statements = ["{new} = {a} + 0.5", *choice] if pool is IN_PLACE else ["{new} = " + choice]
        for statement in statements:
            emit(statement.format(**names))
        count += 1
    depth = 0
    emit(f"return v{count - 1}, v{count - 2} * v{draw(st.integers(0, count - 1))}")
    return TEMPLATE.format(body="\n".join(lines), dtype=draw(st.sampled_from(DTYPES)))
