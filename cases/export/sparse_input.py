"""Decomposing a program with a sparse CSR input returns or raises, and leaves the process alive."""

import subprocess
import sys

from conformance import Probe

SCRIPT = """
import contextlib
import torch

class Product(torch.nn.Module):
    def forward(self, sparse, dense):
        return torch.sparse.mm(sparse, dense)

sparse = torch.eye(2).to_sparse_csr().requires_grad_()
with contextlib.suppress(Exception):
    torch.export.export(Product(), (sparse, torch.ones(2, 2))).run_decompositions()
"""


def exit_status():
    return subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True).returncode


case = Probe(run=exit_status, expected=0)
