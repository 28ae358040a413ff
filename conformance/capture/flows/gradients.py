"""Whether a flow's stage has to give eager's gradients.

torch's tracers promise none: export drops a custom `backward`, and decomposition drops `detach` and
`no_grad`. So a stage owes them only if it was made, by no such tracer, from a graph that gave them.
Gradients that are eager's always count as checked.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from conformance.capture.flows.stand_ins import StandIns
from conformance.capture.program import Program
from conformance.data.trace import GraphNode, Observation
from conformance.eager.instance import Instance
from conformance.eager.observations import Visible
from conformance.torch_internals.fingerprints import fingerprint

_NO_SOURCE = (
    "the graph that it was made from already had other gradients than eager, as when export "
    "drops a custom backward or a hook"
)
_TRACED = "torch retraced it, which drops a custom backward, `detach` and `no_grad`"
_DELEGATED = "a delegate runs a part of it, and has no backward"
_OTHER_WEIGHTS = "its weights differ from the model's"
_OTHER_STRUCTURE = "its results are structured differently from the model's"
_OTHER_RESULTS = "its forward results already differ"


@dataclass
class Backward:
    """The backward of one run of a stage."""

    instance: Instance
    stand_ins: StandIns
    error: str = ""
    is_restructured: bool = False  # so its outputs may have got each other's tangents

    def __call__(self, roots: list[torch.Tensor], tangents: list[torch.Tensor]) -> None:
        # Without `inputs`, a tensor that has no stand-in would keep a `grad` for the flow to find.
        tensors = (self.instance.state() | self.instance.inputs()).values()
        wanting = [tensor for tensor in tensors if tensor.requires_grad]
        try:
            torch.autograd.backward(roots, tangents, inputs=wanting)
        except Exception as error:  # as an op does that is only meant for inference
            first_line = str(error).strip().partition("\n")[0]
            self.error = f"its backward raises {type(error).__name__}: {first_line[:120]}"


class Gradients:
    """Follows which graphs of a flow give eager's gradients. It must be given them in order."""

    def __init__(self, reference: Visible) -> None:
        self._eagers = {
            name: seen.form for (check, name), seen in reference.items() if check == "gradients"
        }
        self.are_required = any(form != "None" for form in self._eagers.values())
        self._sound: set[int] = set()  # the ids of the nodes of those graphs
        self._constants: set[object] = set()  # the fingerprints of their tensors that eager lacks

    def why_uncompared(
        self, programs: Sequence[Program], found: Sequence[Observation], runs: Sequence[Backward]
    ) -> str:
        """Say why this stage's gradients may differ from eager's, if they do. Else return ""."""
        if not runs:
            return "it can only be run forward"
        nodes = [node for program in programs for node in program.nodes]
        constants = {fingerprint(copy) for run in runs for copy in run.stand_ins.copies()}
        if error := next((run.error for run in runs if run.error), ""):
            return error
        if not (differing := self._find_differing(found)):
            self._sound.update(node.id for node in nodes)
            self._constants |= constants
            return ""
        unheld = {name for run in runs for name in run.stand_ins.unheld()}
        has_other_weights = constants - self._constants or unheld.intersection(differing)
        reasons = {
            _OTHER_RESULTS: any(seen.deviation for seen in found if seen.check == "outputs"),
            _NO_SOURCE: not any(p.id in self._sound for node in nodes for p in node.parents),
            _TRACED: any(map(_is_traced_by_torch, nodes)),
            _DELEGATED: any(n.calls_graph and not n.op.startswith("module.") for n in nodes),
            _OTHER_STRUCTURE: any(run.is_restructured for run in runs),
            _OTHER_WEIGHTS: has_other_weights and not any(n.startswith("input") for n in differing),
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def _find_differing(self, found: Sequence[Observation]) -> list[str]:
        return [
            seen.name
            for seen in found
            if seen.check == "gradients"
            and (seen.deviation or seen.form != self._eagers.get(seen.name))
        ]


def _is_traced_by_torch(node: GraphNode) -> bool:
    """Whether one of torch's compilers has traced it, and no `Transformer` of the user's."""
    maker = node.authors.get("node")
    return node.derived == "traced" and not (maker and maker.culprit and maker.culprit.is_users)
