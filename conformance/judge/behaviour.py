"""`outputs`, `gradients` and `mutations`: the caller sees what it sees in eager."""

import hashlib
from collections.abc import Iterator
from functools import cache, partial

from conformance.data.results import AccountItem, Finding
from conformance.data.trace import NO_INPUT, NOT_HELD, UNMEASURED, Observation, Stage, Witness

_MEMORY = "memory of "

OTHER_DTYPE = "other-dtype"


def judge_behaviour(
    stage: Stage, witness: Witness, parent: Stage | None = None
) -> Iterator[Finding]:
    """Yield a finding for each output, gradient or mutation that differs from eager's."""
    if stage.observations is None:
        return
    model = cache(partial(_hash_model, witness))
    found = {(seen.check, seen.name): seen for seen in stage.observations}
    wanted = {
        (seen.check, seen.name): seen
        for seen in witness.observations
        if stage.ran_backward or seen.check != "gradients"
    }
    for check, name in wanted | found:
        if name.startswith(_MEMORY) and not ((check, name) in wanted and (check, name) in found):
            continue  # the output itself is missing or extra, or `list_uncompared` has it
        eager, ours = wanted.get((check, name)), found.get((check, name))
        if difference := _find_difference(eager, ours):
            kind, expected, actual = difference
            memory = wanted.get((check, _MEMORY + name))
            is_view = memory is not None and memory.form != NO_INPUT
            view = ["view-of-input"] if is_view else []
            yield Finding(
                check,
                kind,
                stage.name,
                expected=expected,
                actual=actual,
                message=name,
                size=_measure_size(eager, ours),
                model=model(),
                traits=(
                    *witness.traits,
                    *view,
                    *_find_graph_traits(stage),
                    *_compare_dtypes(stage, parent),
                ),
            )


def list_uncompared(stage: Stage, witness: Witness) -> Iterator[AccountItem]:
    """Yield an exempt item for each part of a stage's results that is not held to eager's."""
    if stage.observations is None or stage.uncompared:
        return
    eagers = {seen.name: seen for seen in witness.observations if seen.check != "gradients"}
    unheld = (eagers.get(seen.name) for seen in stage.observations if seen.form == NOT_HELD)
    # Eager has no word on an output's memory where `without_chance_sharing` has dropped it.
    ours = (seen.name for seen in stage.observations if seen.name not in eagers)
    reasons = {
        "gradients": stage.without_gradients,
        "writes": any(seen and seen.changed for seen in unheld)
        and "this stage does not keep all the state that the model mutates",
        "sharing": any(name.removeprefix(_MEMORY) in eagers for name in ours if _MEMORY in name)
        and "in eager, a no-op returned its input, so a copy is also correct",
    }
    yield from (
        AccountItem(what, stage.name, "exempt", why) for what, why in reasons.items() if why
    )


def _compare_dtypes(stage: Stage, parent: Stage | None) -> list[str]:
    """Return a trait if the user's pass or step has brought a new dtype into the graph."""

    def list_dtypes(graphs: Stage) -> set[str]:
        values = (value for _, node in graphs.nodes() for run in node.runs for value in run)
        return {value.type.dtype for value in values if value}

    is_new = stage.culprit and parent and list_dtypes(stage) - list_dtypes(parent)
    return [OTHER_DTYPE] if is_new else []


def _measure_size(eager: Observation | None, ours: Observation | None) -> float | None:
    """Return how wrong the numbers are. None if only a container or shared memory differs."""
    if ours is not None and ours.deviation:
        return ours.size
    return UNMEASURED if any(seen and seen.numeric for seen in (eager, ours)) else None


def _hash_model(witness: Witness) -> str:
    """Hash the model's modules, calls and state, but not the values of its weights."""
    calls = [(step.function, step.modules) for step in witness.steps if step.phase == "forward"]
    state = [
        (seen.name, seen.form)
        for seen in witness.observations
        if seen.check == "mutations" and seen.name.startswith(("parameter", "buffer"))
    ]
    return hashlib.sha256(repr((witness.model_type, calls, state)).encode()).hexdigest()[:12]


def _find_graph_traits(stage: Stage) -> list[str]:
    """Return a trait if a forward graph hands its backward an input that it overwrote."""
    for graph in stage.graphs:
        if graph.role != "forward" or graph.within:
            continue
        written = {node.inputs[0] for node in graph.nodes if node.op == "aten.copy_.default"}
        if written.intersection(graph.nodes[-1].inputs):
            return ["saves-written-input"]
    return []


def _find_difference(
    eager: Observation | None, ours: Observation | None
) -> tuple[str, str | None, str | None] | None:
    """Return the kind of fault, the expected text and the actual one. None if the two agree."""
    if ours is not None and ours.form == NOT_HELD:
        return None
    if eager is None:
        return "leaked", None, ours.form if ours else None
    if ours is None:
        return "missing", eager.form, None
    if eager.form != ours.form:
        return "missing" if ours.form == "None" else "wrong", eager.form, ours.form
    if ours.deviation is None:
        return None
    if eager.changed != ours.changed:
        return "missing" if eager.changed else "leaked", *ours.deviation
    return "wrong", *ours.deviation
