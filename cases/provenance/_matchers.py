"""Two rewrites, each written for both of the ways to register with Inductor's pattern matcher."""

import torch
from torch._inductor import pattern_matcher
from torch._inductor.pattern_matcher import CallFunction, KeywordArg, PatternMatcherPass

aten = torch.ops.aten
X, Y = KeywordArg("x"), KeywordArg("y")


class Difference(torch.nn.Module):
    def forward(self, x, y):
        return x - y


class NegatedSum(torch.nn.Module):
    def forward(self, x, y):
        negated = -y
        return x + negated


def inputs():
    return torch.randn(4, 3), torch.randn(4, 3)


def subtract(x, y):
    return x - y


def add_negated(x, y):
    return x + (-y)


def by_example(module, pattern, replacement):
    patterns = PatternMatcherPass(pass_name="rewrite")

    @pattern_matcher.register_graph_pattern(pattern, pass_dict=patterns)
    def handle(match, x, y):
        match.replace_by_example(replacement, [x, y])

    patterns.apply(module)


def by_registration(module, search, replacement):
    patterns = PatternMatcherPass(pass_name="rewrite")
    examples = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    pattern_matcher.register_replacement(
        search, replacement, examples, pattern_matcher.fwd_only, patterns
    )
    patterns.apply(module)


SUBTRACT = CallFunction(aten.sub.Tensor, X, Y)
ADD_NEGATED = CallFunction(aten.add.Tensor, X, CallFunction(aten.neg.default, Y))
