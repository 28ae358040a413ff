"""How much one cell may take."""

from dataclasses import dataclass

from conformance.basics.errors import InputError

LARGEST_GRAPH = 500_000  # ops in one eager run, forward and backward


@dataclass(frozen=True)
class Limits:
    seconds: float = 300
    memory_mb: int | None = None

    def for_start_up(self) -> "Limits":
        """The limits while a process imports torch, for which a model's may be too short."""
        return Limits(max(self.seconds, Limits().seconds), self.memory_mb)


def check_graph_size(ops: int) -> None:
    if ops > LARGEST_GRAPH:
        raise InputError(
            f"the model runs more than {LARGEST_GRAPH:,} ops, the limit for one case; "
            "check fewer layers or steps at a time"
        )
