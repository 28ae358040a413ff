"""Plant the faults of torch_patches.py in torch itself, and count how many are caught.

A patch lives only in the process of its own cell. It counts as caught if, with snapshots off, the
first stage with an unexplained finding is the one named here and the named check is among those
that fail there, while the same cell is clean without the patch.
"""

import pkgutil
from functools import cache, partial
from pathlib import Path

import click

from conformance.baselines.suite import Suite, shipped_cases
from conformance.commands import _shared as shared
from conformance.data.options import Limits
from conformance.data.pipelines import PROBE
from conformance.data.results import Cell, Status
from conformance.report.tables import Table
from conformance.report.terminal import make_console, print_table, say
from conformance.run.cell import CellRequest, current_environment, run_file
from conformance.run.devices import require_device
from conformance.run.runner import Runner
from tools.faults.torch_patches import FAULTS, InjectedFault
from tools.project import run


def _run_planted(index: int | None, path: Path, request: CellRequest) -> Cell:
    """Run the cell with `FAULTS[index]` planted. An index can be pickled, and a fault cannot."""
    if index is None:
        return run_file(path, request)
    fault = FAULTS[index]
    module, _, attribute = fault.target.partition(":")
    holder, _, name = attribute.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{holder}" if holder else module)
    setattr(owner, name, fault.change(getattr(owner, name)))
    return run_file(path, request)


@cache
def _run(case: str, pipeline: str, index: int | None, device: str) -> Cell:
    suite = Suite(shipped_cases())
    request = CellRequest(case, pipeline, current_environment(device), suite.defects())
    work = partial(_run_planted, index, suite.root / f"{case}.py", request)
    return Runner(device, Limits()).run_work(work, request, worth_warming=True)


def why_not_caught(fault: InjectedFault, device: str) -> str | None:
    """Run the fault's cell without it and with it. Return why it escaped, or None."""
    indices = (None, FAULTS.index(fault))
    clean, planted = (_run(fault.case, fault.pipeline, index, device) for index in indices)
    if clean.status not in (Status.PASSED, Status.KNOWN):
        return f"the cell is {clean.status} without it"
    if planted.status is Status.ERROR:
        return (planted.output or planted.reason or "").strip().rpartition("\n")[2]
    found = planted.unexplained
    order = [*(stage.name for stage in planted.stages), PROBE]
    stages = [name for name in order if any(finding.stage == name for finding in found)]
    if not stages:
        return "no finding"
    checks = sorted({finding.check for finding in found if finding.stage == stages[0]})
    if stages[0] != fault.stage or fault.check not in checks:
        return f"first shows at {stages[0]}, as {', '.join(checks)}"
    return None


def run_torch_faults(device: str = "cpu") -> bool:
    """Plant each fault, print the outcomes, and say whether all were caught."""
    rows, caught = [], 0
    for fault in (patch for patch in FAULTS if device in patch.devices):
        problem = why_not_caught(fault, device)
        caught += problem is None
        outcome = f"ESCAPED: {problem}" if problem else "caught"
        where = f"{fault.pipeline}:{fault.stage}"
        rows.append([fault.name, fault.case, where, fault.check, outcome])
    console = make_console()
    header = ["fault", "case", "stage", "check", "outcome"]
    print_table(console, Table("Faults in torch", header, rows))
    where = current_environment(device).device_text
    say(console, f"\n{caught} of {len(rows)} faults in torch caught on {where}")
    return caught == len(rows)


@click.command(help=__doc__)
@shared.device_option
def main(device: str) -> None:
    require_device(device)
    raise SystemExit(not run_torch_faults(device))


if __name__ == "__main__":
    run(main)
