"""Writing all findings of one cause as a `TestCase` in torch's style."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from textwrap import indent

from conformance.data.errors import InputError
from conformance.data.results import Finding
from conformance.report.causes import group_by_cause
from conformance.reproduce.assertions import Assertion
from conformance.reproduce.script import CaseWriter, Reproducer, Sighting, graph_path, load_template

OWNERS = '# Owner(s): ["oncall: pt2"]\n'  # torch's linter asks for this line
_IMPORT = "from torch.testing._internal.common_utils import run_tests, TestCase"
_STEP = "    "

Asserted = list[tuple[Finding, Assertion]]


def write_test(sighting: Sighting) -> Reproducer:
    """Write a test of every finding in the cell that has the same cause as this one."""
    writer, chosen = CaseWriter(sighting), sighting.finding
    writer.write_assertion(chosen)  # raises if this one can have none
    by_fact: dict[object, tuple[Finding, Assertion]] = {}
    left_out = []
    for finding in next(
        group for group in group_by_cause(sighting.cell.findings) if chosen in group
    ):
        try:
            assertion = writer.write_assertion(finding)
        except InputError:
            left_out.append(finding)
        else:  # a rule and an expectation may state the same fact
            place = finding.stage, finding.graph, finding.node or finding.check
            about = assertion.key or (finding.node and assertion.statements) or finding.op
            by_fact.setdefault((place, about), (finding, _use_unittest_asserts(assertion)))
    asserted = list(by_fact.values())
    text = OWNERS + writer.write_program(chosen, _write_class(writer, asserted), _IMPORT)
    return Reproducer(text, asserted, is_test=True, left_out=left_out)


def _write_class(writer: CaseWriter, asserted: Asserted) -> str:
    """Write the class: a method that checks each key of `meta`, and a test for each graph."""
    helpers = {
        (assertion.key, assertion.variable): _write_helper(assertion)
        for _, assertion in asserted
        if assertion.key
    }
    groups: dict[str, Asserted] = defaultdict(list)
    for finding, assertion in asserted:
        groups[_test_name(finding)].append((finding, assertion))
    tests = {}
    for name, group in groups.items():
        steps = writer.write_steps([finding for finding, _ in group], restoring=True)
        checks = "\n".join(_write_checks(writer, group))
        tests[name] = f"{steps}{indent(checks, _STEP)}".strip("\n")
    return load_template("test_case").render(helpers=helpers.values(), tests=tests)


def _test_name(finding: Finding) -> str:
    """Name the test of a finding. Those that need the same steps get the same name."""
    role = graph_path(finding)[0] if finding.graph else ""
    about = "meta" if finding.node else "runs" if finding.kind == "raised" else finding.check
    words = dict.fromkeys(re.findall(r"[^\W_]+", f"{finding.stage} {role} {about}"))
    return "_".join(["test", *words])


def _write_helper(assertion: Assertion) -> str:
    body = _write_subtest(assertion, f"node=node.name, key={assertion.key!r}")
    signature = _signature(assertion, f"self, node, {assertion.variable}")
    return f"def check_{signature}:\n{indent(body, _STEP)}"


def _signature(assertion: Assertion, arguments: str) -> str:
    graphs = ", graphs" if re.search(r"\bgraphs\b", assertion.statements) else ""
    among = "_among" if assertion.variable == "allowed" else ""
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', assertion.key)}{among}({arguments}{graphs})"


def _write_checks(writer: CaseWriter, group: Asserted) -> Iterator[str]:
    """Yield the statements that find each node once, and check all that is wrong with it."""
    by_place: dict[tuple[str, ...], list[Assertion]] = defaultdict(list)
    for finding, assertion in group:
        by_place[tuple(writer.write_lookup(finding))] += [assertion] if assertion.statements else []
    for lookup, assertions in by_place.items():
        yield from ["", *lookup] if assertions else []
        for assertion in assertions:
            if assertion.key:
                yield f"self.check_{_signature(assertion, f'node, {assertion.expected}')}"
            else:
                yield _write_subtest(assertion, "")


def _write_subtest(assertion: Assertion, label: str) -> str:
    """Write an assertion as a subtest, so that one failure hides no other."""
    return f"with self.subTest({label}):\n{indent(assertion.statements, _STEP)}"


def _use_unittest_asserts(assertion: Assertion) -> Assertion:
    text = statements = assertion.statements
    for node in ast.walk(ast.parse(statements)):
        if isinstance(node, ast.Assert):
            whole, *parts = (
                ast.get_source_segment(statements, part) or ""
                for part in (node, node.test, node.msg)
                if part
            )
            text = text.replace(whole, f"self.assertTrue({', '.join(parts)})")
    return replace(assertion, statements=text)
