"""Decomposition asks a weight's subclass only for the ops that eager asks it for."""

import torch
from _wrapped import Project, Wrapped

from conformance import Case

case = Case(
    model=lambda: Project(Wrapped),
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "dynamo", "export_strict"],
    stop_after=["decomposed"],
)
