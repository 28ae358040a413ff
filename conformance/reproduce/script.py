"""Writing a script for a finding: it compiles a case's model, and asserts what should be true."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import jinja2
from msgspec.structs import replace

from conformance.data.errors import InputError
from conformance.data.pipelines import BACKEND_PREFIX, FLOW_PREFIX
from conformance.data.results import RESULT_CHECKS, Cell, Environment, Finding
from conformance.data.trace import Graph, GraphNode
from conformance.report.places import find_node, list_passes
from conformance.report.wording import describe_finding, list_details, spell_out
from conformance.reproduce.assertions import Assertion, write_assertion
from conformance.reproduce.model_source import STANDARD_MODULES
from conformance.reproduce.source import copy_case, sort_imports

_DRIVERS = {
    "dynamo": "compile",
    "inductor": "compile",
    "export_strict": "export",
    "export_nonstrict": "export",
    "aot_joint": "aot_joint",
    "symbolic": "symbolic",
    "probe": "probe",
    BACKEND_PREFIX: "compile",
    FLOW_PREFIX: "flow",
}
_SUBGRAPH = """\
names = dict.fromkeys(n.target for n in graph.graph.nodes if n.op == "get_attr")
attributes = [getattr(graph, name, None) for name in names]
graph = [value for value in attributes if isinstance(value, torch.fx.GraphModule)][{}]"""


@dataclass(frozen=True)
class Sighting:
    """A finding, with the case file and the cell that showed it."""

    file: Path
    cell: Cell
    finding: Finding
    environment: Environment


@dataclass(frozen=True)
class Reproducer:
    """A script or a test that is meant to fail once for each finding that it asserts."""

    text: str
    asserted: Sequence[tuple[Finding, Assertion]]
    is_test: bool = False
    left_out: Sequence[Finding] = ()  # of a test's cause, but no statement can assert them


def require_driver(pipeline: str) -> str:
    """Return the name of the template that runs a pipeline, or raise if it has none."""
    family = next(
        (prefix for prefix in (BACKEND_PREFIX, FLOW_PREFIX) if pipeline.startswith(prefix)), ""
    )
    driver = _DRIVERS.get(family or pipeline)
    if driver is None:
        raise InputError(
            f"no script can be written for the pipeline {pipeline}: there is no template for it. "
            "`conformance show` explains its findings"
        )
    return driver


class CaseWriter:
    """Writes the parts of a program that compiles a case file's model as one cell did."""

    def __init__(self, sighting: Sighting) -> None:
        self.cell, self.environment = sighting.cell, sighting.environment
        self.driver = require_driver(self.cell.pipeline)
        self.source = copy_case(sighting.file)

    def write_assertion(self, finding: Finding) -> Assertion:
        own = (Path(file).resolve() for file in self.cell.sources)
        _, number, _ = graph_path(finding)
        if self.driver == "flow" and (number or finding.check in RESULT_CHECKS):
            raise InputError(
                "for a flow, a script can only show an error or a node of a stage's first graph"
            )
        node = find_node(self.cell, finding)[1]
        also_right = node.right_by_origin.get(finding.check, ()) if node else ()
        return write_assertion(finding, also_right, is_one_file=self.source.files.issuperset(own))

    def write_steps(self, findings: Sequence[Finding], *, restoring: bool = False) -> str:
        """Write the body of a function that compiles as far as the stage of these findings.

        With `restoring`, it leaves each setting to `self.restore`, an `ExitStack`.
        """
        first, source, pipeline = findings[0], self.source, self.cell.pipeline
        stages, (role, _, _) = list_passes(self.cell, first.stage), graph_path(first)
        return load_template("steps").render(
            driver=self.driver,
            pipeline=pipeline,
            backend=pipeline.removeprefix(BACKEND_PREFIX),
            flow=pipeline.removeprefix(FLOW_PREFIX),
            device=self.environment.device,
            fields=source.fields,
            checks={finding.field or finding.check for finding in findings},
            is_module=source.is_module,
            stages=stages,
            in_place=source.procedures.issuperset(chain(*stages.values())),
            has_backward=role == "backward" or first.kind == "raised",
            behaviour=first.check if first.check in RESULT_CHECKS else None,
            draws_python_random="python-random" in first.traits,
            role=role,
            in_graph=first.graph is not None,
            node=find_node(self.cell, first)[1] is not None,
            assertion=self.write_assertion(first).text,
            restoring=restoring,
        )

    def write_lookup(self, finding: Finding) -> Iterator[str]:
        """Yield the statements that find the `node` or the `kernels` that a finding is about."""
        (graph, node), (role, number, subgraphs) = (
            find_node(self.cell, finding),
            graph_path(finding),
        )
        if graph and node:
            yield f"graph = graphs[{role!r}][{number}]"
            yield from (_SUBGRAPH.format(index) for index in subgraphs)
            yield f"node = {_write_node_lookup(graph, node)}"
        elif finding.graph is not None:
            yield f"kernels = built[{role!r}][{number}]"

    def write_program(self, finding: Finding, code: str, *imports: str) -> str:
        """Put the finding as a comment, the imports and the case's own code before `code`."""
        standard = [
            f"import {name}" for name in STANDARD_MODULES if re.search(rf"\b{name}\.", code)
        ]
        always = ["from types import SimpleNamespace", "import torch"]
        head = sort_imports([*self.source.code.imports, *standard, *always, *imports])
        header = _write_header(finding, self.environment)
        return f"{header}\n\n{head}\n\n\n{self.source.code.body}\n\n\n{code}"


def write_script(sighting: Sighting) -> Reproducer:
    """Write a script from a case file: its model, the steps to the stage, and the assertion."""
    writer, finding = CaseWriter(sighting), sighting.finding
    asserted = writer.write_assertion(finding)
    ending = (
        "\n".join(["", *writer.write_lookup(finding), asserted.text, ""]) if asserted.text else ""
    )
    function = f"def reproduce():\n{writer.write_steps([finding])}{textwrap.indent(ending, '    ')}"
    text = writer.write_program(
        finding, f'{function}\n\nif __name__ == "__main__":\n    reproduce()\n'
    )
    return Reproducer(text, [(finding, asserted)])


def load_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["repr"] = repr
    return environment.get_template(f"{name}.py.jinja")


def _write_header(finding: Finding, environment: Environment) -> str:
    """Describe the finding in comments. The user's text could end a docstring."""
    where = f"torch {environment.torch}, {environment.device_text}"
    facts = list_details(replace(finding, file=None))
    lines = [f"Fails on {where}: {describe_finding(finding)}", *(f"  {line}" for line in facts)]
    return "\n".join(f"# {line}".rstrip() for line in spell_out("\n".join(lines)).splitlines())


def graph_path(finding: Finding) -> tuple[str, int, list[int]]:
    """Parse a finding's graph, such as `backward #2 > subgraph #1`, into a role and indices."""
    outer, *inner = (finding.graph or "forward").split(" > ")
    role, _, number = outer.partition(" #")
    return role, int(number or 1) - 1, [int(part.partition("#")[2]) - 1 for part in inner]


def _write_node_lookup(graph: Graph, node: GraphNode) -> str:
    """Write an expression that finds the node in its graph.

    It goes by op where that is possible, since a fix in torch is likely to rename the node.
    """
    if node.op.startswith(("aten.", "prims.")):
        index = [other.name for other in graph.nodes if other.op == node.op].index(node.name)
        return f"[n for n in graph.graph.nodes if n.target is torch.ops.{node.op}][{index}]"
    return f"{{n.name: n for n in graph.graph.nodes}}[{node.name!r}]"
