"""The verdict on a watched compilation, and what could not be checked in it."""

import linecache
from collections.abc import Iterator

import torch

from conformance.data.case import Case
from conformance.data.results import Cell, Status
from conformance.data.trace import Trace
from conformance.judge.checking import check_trace
from conformance.run.watch.spool import Spooled

_NO_EXPECTATIONS = Case(model=lambda: None, inputs=tuple)
_NO_ANNOTATIONS = "no annotation was there to check"
_NOT_RECORDED = ": non-strict export records them only under fx.traceback.preserve_node_meta()"
_NO_PROVENANCE = (
    "Inductor's from_node and kernel mappings were not there to check: set INDUCTOR_PROVENANCE=1, "
    "or its config trace.provenance_tracking_level to 1"
)


def judged(name: str, trace: Trace, seconds: float, tracks_provenance: bool) -> Spooled:
    """Apply the rules to a compilation's graphs."""
    checked = check_trace(trace, _NO_EXPECTATIONS)
    findings = checked.findings
    nodes = [node for _, node in trace.stages[0].nodes()]
    files = {node.frame.file for node in nodes if node.frame}
    files |= {each.file for each in findings if each.file}
    cell = Cell(
        name,
        trace.pipeline,
        Status.PASSED,
        findings=findings,
        coverage=checked.coverage,
        stages=checked.stages,
        sources={file: "".join(linecache.getlines(file)) for file in sorted(files)},
        seconds=seconds,
        account=checked.account,
    )
    on_cuda = any(each and each.device == "cuda" for node in nodes for each in node.val or ())
    return Spooled(cell, str(torch.__version__), on_cuda, tuple(_absent(trace, tracks_provenance)))


def _absent(trace: Trace, tracks_provenance: bool) -> Iterator[str]:
    if not any(node.annotation for _, node in trace.stages[0].nodes()):
        yield _NO_ANNOTATIONS + (_NOT_RECORDED if trace.pipeline == "export_nonstrict" else "")
    if not tracks_provenance:
        yield _NO_PROVENANCE
