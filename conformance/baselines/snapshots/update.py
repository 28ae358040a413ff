"""Recording a report's snapshots."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from conformance.baselines.snapshots.environments import read_recorded, write_recorded
from conformance.baselines.snapshots.folder import locked, require_listing
from conformance.baselines.snapshots.formats import current_format
from conformance.baselines.snapshots.listings import list_root, record_shown
from conformance.baselines.snapshots.store import Store, open_store
from conformance.baselines.versions import is_release
from conformance.data.errors import InputError
from conformance.data.results import Cell, Environment, Report, Status

NOT_LISTED = "not added to the recorded releases: that takes a whole run with no cell refused"


@dataclass(frozen=True)
class Update:
    """What recording a report did to a folder."""

    written: tuple[Cell, ...]
    refused: tuple[Cell, ...]  # they have an error or an unexplained finding
    recorded_environment: bool  # this update added its environment to the list
    is_listed: bool


def is_acceptable(cell: Cell) -> bool:
    """Whether the cell may be recorded: it has no error, and no new finding but of its snapshot."""
    unexplained = [
        finding
        for finding in cell.unexplained
        if finding.check != "snapshot" and finding.kind != "spread"
    ]
    return cell.status is not Status.ERROR and not unexplained


def require_release(environment: Environment) -> None:
    if not is_release(environment.torch):
        raise InputError(f"torch {environment.torch} is not a release, so it gets no snapshots")


def apply_report(report: Report, folder: Path, roots: Iterable[Path] = ()) -> Update:
    """Record the report's snapshots. `roots` are the folders of the suites that it ran."""
    require_release(report.environment)
    refused = tuple(cell for cell in report.cells if not is_acceptable(cell))
    whole = not (report.partial or report.filtered or report.shard or refused)
    with locked(folder, writing=True):
        require_listing(folder)
        store = open_store(folder, report.environment)
        # The list goes first, so that an older fx-conformance refuses the files that follow.
        current = replace(store.recorded, format=current_format())
        if read_recorded(folder) != current:
            write_recorded(folder, current)
        for root in roots:
            list_root(folder, root)
        taken = [cell for cell in report.cells if is_acceptable(cell) and cell.snapshot is not None]
        written = tuple(
            cell for cell in taken if store.write(cell.case, cell.pipeline, cell.snapshot or "")
        )
        record_shown(folder, str(store.key), taken)
        # Only a whole run shows that every cell of a new environment has its right baseline.
        listed = current.adding(report.environment) if whole else current
        adds = listed != current
        if adds:
            write_recorded(folder, listed)
            for cell in report.cells:
                Store(folder, listed, store.key).tidy(cell.case, cell.pipeline)
    return Update(written, refused, adds, listed.includes(report.environment))
