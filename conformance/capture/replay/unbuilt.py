"""Inductor without its kernels, which take most of its time."""

from contextlib import AbstractContextManager
from unittest import mock

from torch._inductor.graph import GraphLowering


def without_kernels() -> AbstractContextManager[object]:
    """The pipeline keeps an error after the last pass for the stage `kernels`."""
    return mock.patch.object(GraphLowering, "run", side_effect=RuntimeError("no kernels wanted"))
