"""A program that is saved and loaded keeps the `original_aten` that export has given its nodes."""

import io

import torch
from torch.fx.traceback import preserve_node_meta

from conformance import Case


def save_and_load(model, args):
    with preserve_node_meta():
        program = torch.export.export(model, args)
    yield "exported", program
    saved = io.BytesIO()
    torch.export.save(program, saved)
    yield "loaded", torch.export.load(io.BytesIO(saved.getvalue()))


case = Case(model=torch.nn.Tanh, inputs=lambda: (torch.randn(3),), flows=[save_and_load])
