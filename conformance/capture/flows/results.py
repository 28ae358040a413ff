"""Results under another calling convention: the same tensors, in any structure and order."""

import math

from conformance.data.trace import NOT_HELD
from conformance.eager.distance import measure_distance
from conformance.eager.observations import Seen, Visible


def as_eager_returns(found: Visible, reference: Visible, variant: int) -> Visible:
    """Put the outputs in `found` under the names of eager's, if their structure is another."""
    eager = {
        key: seen
        for key, seen in reference.items()
        if key[0] == "outputs" and _variant(key[1]) == variant
    }
    ours = {key: seen for key, seen in found.items() if key[0] == "outputs"}
    if _structure(ours) == _structure(eager):
        return found
    spare = [seen for seen in ours.values() if seen.tensor is not None]
    renamed = {key: seen for key, seen in eager.items() if seen.tensor is None}
    for key in (key for key in eager if key not in renamed and spare):
        misfits = [_misfit(seen, eager[key]) for seen in spare]
        renamed[key] = spare.pop(misfits.index(min(misfits)))
    # A functional graph returns what eager writes, and its caller does the writing.
    unwritten = [key for key, seen in found.items() if key[0] == "mutations" and not seen.changed]
    others = {key: seen for key, seen in found.items() if key not in ours}
    return others | dict.fromkeys(unwritten if spare else (), Seen(NOT_HELD)) | renamed


def _misfit(seen: Seen, eager: Seen) -> tuple[bool, float]:
    """Order the candidates for one of eager's outputs: by its form, then by distance."""
    if seen.form != eager.form or seen.tensor is None or eager.tensor is None:
        return True, 0
    found = measure_distance(eager.tensor, seen.tensor)
    return False, found.largest if found.same_non_finite else math.inf


def _variant(name: str) -> int:
    _, marked, index = name.rpartition(" (more_inputs[")
    return int(index.removesuffix("])")) + 1 if marked else 0


def _structure(outputs: Visible) -> dict[str, str | None]:
    names = {name for _, name in outputs}
    return {
        name: seen.form if any(inner.startswith(f"{name}[") for inner in names) else None
        for (_, name), seen in outputs.items()
        if not name.startswith("memory of")
    }
