"""A witness on its way from the cell that ran it to the other cells of its case."""

from collections.abc import Collection

from conformance.data.plain import Plain
from conformance.data.trace import Witness


class Watched(Plain, frozen=True):
    witness: Witness
    answers: dict[str, bool]  # to the model's questions, such as `is_compiling`
    heard: tuple[str, ...]  # the questions that would have been noticed
    by_chance: frozenset[tuple[str, str]]  # the results that eager does not promise
    draws_random_numbers: bool
    unread_attributes: frozenset[str]
    results: dict[tuple[str, str], object] | None = None  # a digest of the reference

    def holds_for(self, while_tracing: Collection[str]) -> bool:
        """Whether the model would have got the same answers in such a pipeline."""
        same = all((name in while_tracing) == told for name, told in self.answers.items())
        return same and set(while_tracing) <= set(self.heard)
