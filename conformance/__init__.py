"""Checks that FX node metadata stays true through PyTorch's compilers."""

from conformance.case import Case, Mesh, Probe, Rejects, Tolerance
from conformance.errors import InputError
from conformance.expectations import Kernel, Node

__all__ = ["Case", "InputError", "Kernel", "Mesh", "Node", "Probe", "Rejects", "Tolerance"]
