"""Writing a script for a finding, and checking that it fails as the finding says."""

import re
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import jinja2
from msgspec.structs import replace

from conformance.data.errors import InputError
from conformance.data.pipelines import BACKEND_PREFIX, FLOW_PREFIX
from conformance.data.results import RESULT_CHECKS, Cell, Environment, Finding
from conformance.data.trace import Graph, GraphNode
from conformance.report.places import passes_by_stage, place_of
from conformance.report.wording import details, headline, literal
from conformance.reproduce.assertions import Assertion, assertion
from conformance.reproduce.source import StandAloneSource, stand_alone
from conformance.reproduce.statements import sorted_imports
from conformance.torch_internals import inductor_cache

PASSES = "it passes"
PASSES_WHEN_FIXED = (
    3  # the exit status of a script that has failed, and passes with the right value
)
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
_STANDARD_MODULES = (
    "contextlib",
    "importlib",
    "inspect",
    "json",
    "linecache",
    "math",
    "io",
    "re",
    "unittest.mock",
)
_SUBGRAPH = """\
names = dict.fromkeys(n.target for n in graph.graph.nodes if n.op == "get_attr")
attributes = [getattr(graph, name, None) for name in names]
graph = [each for each in attributes if isinstance(each, torch.fx.GraphModule)][{}]"""


@dataclass(frozen=True)
class WrittenScript:
    """A script that is meant to fail, with what is needed to certify it."""

    text: str
    recheck: str = ""  # statements that put the right value in place, and then assert it


def require_driver(pipeline: str) -> str:
    """Return the name of the template that runs a pipeline, or raise if it has none."""
    family = next((each for each in (BACKEND_PREFIX, FLOW_PREFIX) if pipeline.startswith(each)), "")
    driver = _DRIVERS.get(family or pipeline)
    if driver is None:
        raise InputError(
            f"no script can be written for the pipeline {pipeline}: there is no template for it. "
            "`conformance show` explains its findings"
        )
    return driver


@dataclass(frozen=True)
class CaseWriter:
    """Writes the parts of a program that compiles a case file's model as one cell did."""

    source: StandAloneSource
    cell: Cell
    environment: Environment

    def assertion(self, finding: Finding) -> Assertion:
        own = (Path(each).resolve() for each in self.cell.sources)
        _, number, _ = graph_path(finding)
        if require_driver(self.cell.pipeline) == "flow" and (
            number or finding.check in RESULT_CHECKS
        ):
            raise InputError(
                "for a flow, a script can only show an error or a node of a stage's first graph"
            )
        return assertion(finding, is_one_file=self.source.files.issuperset(own))

    def steps(self, findings: Sequence[Finding], *, restoring: bool = False) -> str:
        """Write the body of a function that compiles as far as the stage of these findings.

        With `restoring`, it leaves each setting to `self.restore`, an `ExitStack`.
        """
        first, source, pipeline = findings[0], self.source, self.cell.pipeline
        stages, (role, _, _) = passes_by_stage(self.cell, first.stage), graph_path(first)
        return template("steps").render(
            driver=require_driver(pipeline),
            pipeline=pipeline,
            backend=pipeline.removeprefix(BACKEND_PREFIX),
            flow=pipeline.removeprefix(FLOW_PREFIX),
            device=self.environment.device,
            fields=source.fields,
            checks={each.field or each.check for each in findings},
            is_module=source.is_module,
            stages=stages,
            in_place=source.procedures.issuperset(chain(*stages.values())),
            has_backward=role == "backward" or first.kind == "raised",
            behaviour=first.check if first.check in RESULT_CHECKS else None,
            role=role,
            in_graph=first.graph is not None,
            node=place_of(self.cell, first)[1] is not None,
            assertion=self.assertion(first).text,
            restoring=restoring,
        )

    def lookup(self, finding: Finding) -> Iterator[str]:
        """Yield the statements that find the `node` or the `kernels` that a finding is about."""
        (graph, node), (role, number, subgraphs) = place_of(self.cell, finding), graph_path(finding)
        if graph and node:
            yield f"graph = graphs[{role!r}][{number}]"
            yield from (_SUBGRAPH.format(index) for index in subgraphs)
            yield f"node = {_node_lookup(graph, node)}"
        elif finding.graph is not None:
            yield f"kernels = built[{role!r}][{number}]"

    def program(self, finding: Finding, code: str, *imports: str) -> str:
        """Put the finding as a comment, the imports and the case's own code before `code`."""
        standard = [
            f"import {name}" for name in _STANDARD_MODULES if re.search(rf"\b{name}\.", code)
        ]
        always = ["from types import SimpleNamespace", "import torch"]
        head = sorted_imports([*self.source.imports, *standard, *always, *imports])
        return f"{_header(finding, self.environment)}\n\n{head}\n\n\n{self.source.body}\n\n\n{code}"


def write_script(
    file: Path, cell: Cell, finding: Finding, environment: Environment
) -> WrittenScript:
    """Write a script from a case file: its model, the steps to the stage, and the assertion."""
    require_driver(cell.pipeline)
    writer = CaseWriter(stand_alone(file), cell, environment)
    asserted = writer.assertion(finding)
    ending = "\n".join(["", *writer.lookup(finding), asserted.text, ""]) if asserted.text else ""
    function = f"def reproduce():\n{writer.steps([finding])}{textwrap.indent(ending, '    ')}"
    text = writer.program(finding, f'{function}\n\nif __name__ == "__main__":\n    reproduce()\n')
    return WrittenScript(text, asserted.fix and f"{asserted.fix}\n{asserted.text}")


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["repr"] = repr
    return environment.get_template(f"{name}.py.jinja")


def _header(finding: Finding, environment: Environment) -> str:
    """Describe the finding in comments. The user's text could end a docstring."""
    where = f"torch {environment.torch}, {environment.device_text}"
    facts = details(replace(finding, file=None))
    lines = [f"Fails on {where}: {headline(finding)}", *(f"  {line}" for line in facts)]
    return "\n".join(f"# {line}".rstrip() for line in literal("\n".join(lines)).splitlines())


def graph_path(finding: Finding) -> tuple[str, int, list[int]]:
    """Parse a finding's graph, such as `backward #2 > subgraph #1`, into a role and indices."""
    outer, *inner = (finding.graph or "forward").split(" > ")
    role, _, number = outer.partition(" #")
    return role, int(number or 1) - 1, [int(each.partition("#")[2]) - 1 for each in inner]


def _node_lookup(graph: Graph, node: GraphNode) -> str:
    """Write an expression that finds the node in its graph.

    It goes by op where that is possible, since a fix in torch is likely to rename the node.
    """
    if node.op.startswith(("aten.", "prims.")):
        index = [each.name for each in graph.nodes if each.op == node.op].index(node.name)
        return f"[n for n in graph.graph.nodes if n.target is torch.ops.{node.op}][{index}]"
    return f"{{n.name: n for n in graph.graph.nodes}}[{node.name!r}]"


@dataclass(frozen=True)
class Interpreter:
    """A Python to run scripts in, with its environment variables if they are not ours."""

    python: Path = Path(sys.executable)
    variables: Mapping[str, str] | None = None

    def run(self, file: Path, seconds: float) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.python, inductor_cache.__file__, file],
            env=self.variables,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
            check=False,
        )


THIS_PYTHON = Interpreter()


def write_certifier(script: WrittenScript, folder: Path) -> Path:
    """Write the script, and a program that runs it and then tries it with the right value."""
    path, certifier = folder / "reproducer.py", folder / "certify.py"
    path.write_text(script.text, encoding="utf-8")
    values = {
        "script": str(path),
        "recheck": script.recheck,
        "passes_when_fixed": PASSES_WHEN_FIXED,
    }
    certifier.write_text(template("certify").render(values), encoding="utf-8")
    return certifier


def why_not_reproduced(
    script: WrittenScript, finding: Finding, seconds: float, python: Interpreter = THIS_PYTHON
) -> str | None:
    """Run the script, and say why it does not reproduce the finding.

    Return None if it fails as the finding says, and passes with the right value.
    """
    with tempfile.TemporaryDirectory() as folder:
        driver = write_certifier(script, Path(folder))
        try:
            ran = python.run(driver, seconds)
        except subprocess.TimeoutExpired:
            return f"it ran for more than {seconds:g} s"
    if ran.returncode == 0:
        return PASSES
    last_lines = "\n".join(ran.stderr.splitlines()[-8:])
    if not re.search(failure_pattern(finding), ran.stderr, re.MULTILINE):
        return f"it fails in another way:\n{last_lines}"
    if ran.returncode != PASSES_WHEN_FIXED:
        return f"it fails even with the right value:\n{last_lines}"
    return None


def failure_pattern(finding: Finding) -> str:
    """Return a regular expression for the traceback of a script that fails on the finding."""
    if finding.kind == "raised":
        error = re.split(r"[:\n]", finding.actual)[0]
        return rf"^(\[rank\d+\]: )?[\w.]*\b{re.escape(error)}\b"
    # From the script's own assertion, and not from one inside torch.
    return r"in reproduce\n(\[rank\d+\]: )? +(assert |torch\.testing\.assert_close)"
