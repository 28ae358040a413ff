"""The public names of findings, verdicts and reports."""

from conformance.data.results import (
    LOAD,
    REPORT_FORMAT,
    Cell,
    Coverage,
    Environment,
    FieldTally,
    Finding,
    Report,
    Shard,
    Status,
    exit_status,
    status_of,
)

__all__ = [
    "LOAD",
    "REPORT_FORMAT",
    "Cell",
    "Coverage",
    "Environment",
    "FieldTally",
    "Finding",
    "Report",
    "Shard",
    "Status",
    "exit_status",
    "status_of",
]
