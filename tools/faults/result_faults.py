"""Damage every output and gradient of a joint graph, in each float dtype and at many scales."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product

import torch
from torch import fx, nn

from conformance.baselines.suite import Suite, shipped_cases
from conformance.data.case import Case, Pass
from conformance.data.results import Cell
from conformance.report.tables import Table
from conformance.report.terminal import make_console, print_table
from conformance.run.cell import CellRequest, current_environment, run_cell

DTYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
SCALES = (1e-7, 1e-5, 1e-3, 1e-1, 1, 1e2, 1e4)


def zeroed(tensor: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(tensor)


def negated(tensor: torch.Tensor) -> torch.Tensor:
    return -tensor


def halved(tensor: torch.Tensor) -> torch.Tensor:
    return tensor / 2


def rows_swapped(tensor: torch.Tensor) -> torch.Tensor:
    return tensor[[1, 0, *range(2, len(tensor))]]


FAULTS = (zeroed, negated, halved, rows_swapped)


class Classifier(nn.Module):
    """Returns features and probabilities, both times `scale`."""

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale
        self.features = nn.Sequential(nn.Linear(16, 32), nn.LayerNorm(32), nn.GELU())
        self.head = nn.Linear(32, 10)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.features(x)
        return features * self.scale, self.head(features).softmax(-1) * self.scale


def make_planting_pass(
    fault: Callable[[torch.Tensor], torch.Tensor], changed: Counter[str]
) -> Pass:
    """Make a pass that puts this fault on every result, replacing the previous pass's fault."""

    def damage(tensor: torch.Tensor) -> torch.Tensor:
        damaged = fault(tensor)
        changed[fault.__name__] += not torch.equal(damaged, tensor)
        return damaged

    def plant(module: fx.GraphModule) -> None:
        output = module.graph.output_node()
        results = output.meta.setdefault("undamaged", output.args[0])
        with module.graph.inserting_before(output):
            output.args = ([e and module.graph.call_function(damage, (e,)) for e in results],)
        module.graph.eliminate_dead_code()

    plant.__name__ = fault.__name__
    return plant


def outcomes(dtype: torch.dtype, scale: float) -> tuple[Counter[str], Counter[str], int]:
    """Count, by fault, the results changed and those caught; and count the false alarms."""
    changed: Counter[str] = Counter()
    case = Case(
        lambda: Classifier(scale).to(dtype),
        lambda: (torch.randn(8, 16).to(dtype).requires_grad_(),),
        pipelines=["aot_joint"],
        stop_after=["joint"],
        passes={"joint": [make_planting_pass(fault, changed) for fault in FAULTS]},
    )
    torch.compiler.reset()  # or a second scale would be taken for a dynamic one
    defects = Suite(shipped_cases()).defects()
    request = CellRequest("classifier", "aot_joint", current_environment("cpu"), defects)
    cell = run_cell(lambda: case, request)  # in this process, where `changed` is
    if cell.reason:
        raise SystemExit(cell.reason)
    caught = Counter(_stages_with_wrong_numbers(cell))
    return changed, caught, caught["captured"] + caught["joint"]


def _stages_with_wrong_numbers(cell: Cell) -> Iterator[str]:
    wrong = (finding for finding in cell.unexplained if finding.size is not None)
    return ((finding.stage or "").removeprefix("pass:") for finding in wrong)


def run_result_faults() -> bool:
    found = {key: outcomes(*key) for key in product(DTYPES, SCALES)}
    rows = [
        [f"{scale:g}", *(_describe_counts(*found[e, scale]) for e in DTYPES)] for scale in SCALES
    ]
    header = ["scale", *(str(dtype).removeprefix("torch.") for dtype in DTYPES)]
    print_table(make_console(), Table("Faults planted in results, and caught", header, rows))
    return all(changed and changed == caught for changed, caught, _ in found.values())


def _describe_counts(changed: Counter[str], caught: Counter[str], false_alarms: int) -> str:
    text = f"{caught.total() - false_alarms}/{changed.total()}"
    return f"{text}, {false_alarms} FALSE ALARMS" if false_alarms else text
