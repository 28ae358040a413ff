"""Writing a script for a finding, and checking that it fails as the finding says."""

import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import jinja2
from msgspec.structs import replace

from conformance.basics.errors import InputError
from conformance.data.results import RESULT_CHECKS, Cell, Environment, Finding
from conformance.data.trace import Graph, GraphNode
from conformance.report.places import passes_by_stage, place_of
from conformance.report.wording import details, headline, literal
from conformance.reproducer.assertions import assertion
from conformance.reproducer.source import stand_alone
from conformance.reproducer.statements import sorted_imports
from conformance.spec.pipelines import BACKEND_PREFIX, FLOW_PREFIX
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


def write_script(
    file: Path, cell: Cell, finding: Finding, environment: Environment
) -> WrittenScript:
    """Write a script from a case file: its model, the steps to the stage, and the assertion."""
    driver, stages = require_driver(cell.pipeline), passes_by_stage(cell, finding.stage)
    source, (graph, node) = stand_alone(file), place_of(cell, finding)
    is_one_file = source.files.issuperset(Path(each).resolve() for each in cell.sources)
    role, number, subgraphs = _graph_path(finding.graph or "forward")
    if driver == "flow" and (number or finding.check in RESULT_CHECKS):
        raise InputError(
            "for a flow, a script can only show an error or a node of a stage's first graph"
        )
    asserted = assertion(finding, is_one_file=is_one_file)
    function = _template("script").render(
        driver=driver,
        pipeline=cell.pipeline,
        backend=cell.pipeline.removeprefix(BACKEND_PREFIX),
        flow=cell.pipeline.removeprefix(FLOW_PREFIX),
        device=environment.device,
        fields=source.fields,
        check=finding.field or finding.check,
        is_module=source.is_module,
        stages=stages,
        in_place=source.procedures.issuperset(name for names in stages.values() for name in names),
        has_backward=role == "backward" or finding.kind == "raised",
        behaviour=finding.check if finding.check in RESULT_CHECKS else None,
        role=role,
        number=number,
        subgraphs=subgraphs,
        in_graph=finding.graph is not None,
        node=_node_lookup(graph, node) if graph and node else None,
        assertion=asserted.text,
    )
    standard = [
        f"import {name}" for name in _STANDARD_MODULES if re.search(rf"\b{name}\.", function)
    ]
    imports = sorted_imports(
        [*source.imports, *standard, "from types import SimpleNamespace", "import torch"]
    )
    text = f"{_header(finding, environment)}\n\n{imports}\n\n\n{source.body}\n\n\n{function}"
    return WrittenScript(text, asserted.fix and f"{asserted.fix}\n{asserted.text}")


def _template(name: str) -> jinja2.Template:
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


def _graph_path(name: str) -> tuple[str, int, list[int]]:
    """Parse a graph's name, such as `backward #2 > subgraph #1`, into a role and indices."""
    outer, *inner = name.split(" > ")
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


def write_certifier(script: WrittenScript, folder: Path) -> Path:
    """Write the script, and a program that runs it and then tries it with the right value."""
    path, certifier = folder / "reproducer.py", folder / "certify.py"
    path.write_text(script.text, encoding="utf-8")
    values = {
        "script": str(path),
        "recheck": script.recheck,
        "passes_when_fixed": PASSES_WHEN_FIXED,
    }
    certifier.write_text(_template("certify").render(values), encoding="utf-8")
    return certifier


def why_not_reproduced(
    script: WrittenScript, finding: Finding, seconds: float, python: Path | str = sys.executable
) -> str | None:
    """Run the script, and say why it does not reproduce the finding.

    Return None if it fails as the finding says, and passes with the right value.
    """
    with tempfile.TemporaryDirectory() as folder:
        driver = write_certifier(script, Path(folder))
        try:
            ran = subprocess.run(
                [python, inductor_cache.__file__, driver],
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=seconds,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return f"it ran for more than {seconds:g} s"
    if ran.returncode == 0:
        return PASSES
    last_lines = "\n".join(ran.stderr.splitlines()[-8:])
    if not re.search(_failure(finding), ran.stderr, re.MULTILINE):
        return f"it fails in another way:\n{last_lines}"
    if ran.returncode != PASSES_WHEN_FIXED:
        return f"it fails even with the right value:\n{last_lines}"
    return None


def _failure(finding: Finding) -> str:
    """Return a regular expression for the traceback of a script that fails on the finding."""
    if finding.kind == "raised":
        error = re.split(r"[:\n]", finding.actual)[0]
        return rf"^(\[rank\d+\]: )?[\w.]*\b{re.escape(error)}\b"
    # From the script's own assertion, and not from one inside torch.
    return r"in reproduce\n(\[rank\d+\]: )? +(assert |torch\.testing\.assert_close)"
