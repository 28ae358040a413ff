"""Parameters, buffers and modules' tensor attributes are marked static; user inputs are not."""

from conformance.checks.rule import CORRECT, Fault, Outcome, Rule, Subject


def _judge(subject: Subject) -> Outcome | None:
    node = subject.node
    kinds = {name.split()[0] for name in node.holds}
    # A backward graph's and a subgraph's inputs are values from the graph before or around it.
    if not kinds or subject.graph.role == "backward" or subject.graph.within:
        return None
    if "input" not in kinds:
        return CORRECT if node.static else Fault("missing", f"{node.holds[0]} is static", None)
    if kinds == {"input"} and node.static:
        return Fault("leaked", f"{node.holds[0]} is not static", node.static)
    return CORRECT


RULE = Rule(_judge)
