"""Putting a script together: the case, the way to the finding's stage, and the assertion."""

import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import jinja2

from conformance.basics.errors import InputError
from conformance.data.results import Cell, Environment, Finding
from conformance.data.trace import Graph, GraphNode
from conformance.report.wording import details, headline, literal
from conformance.reproducer.facts import BEHAVIOUR_CHECKS, assertion
from conformance.reproducer.source import stand_alone
from conformance.spec.pipelines import BACKEND_PREFIX, PASS_PREFIX

_DRIVERS = {
    "dynamo": "compile",
    "inductor": "compile",
    "export_strict": "export",
    "export_nonstrict": "export",
    "aot_joint": "aot_joint",
    "symbolic": "symbolic",
    "probe": "probe",
}
_STANDARD_MODULES = ("contextlib", "importlib", "json", "linecache", "math", "io", "re")


def write_script(file: Path, cell: Cell, finding: Finding, environment: Environment) -> str:
    backend = cell.pipeline.removeprefix(BACKEND_PREFIX)
    driver = _DRIVERS.get(cell.pipeline) if backend == cell.pipeline else "compile"
    if driver is None:
        raise InputError(f"no script can be written for the pipeline {cell.pipeline}")
    source, (graph, node) = stand_alone(file), _place(cell, finding)
    role, number, subgraphs = _graph_path(finding.graph or "forward")
    function = _template().render(
        driver=driver,
        pipeline=cell.pipeline,
        backend=backend,
        device=environment.device,
        fields=source.fields,
        stages=_way_to(cell, finding.stage),
        behaviour=finding.check if finding.check in BEHAVIOUR_CHECKS else None,
        role=role,
        number=number,
        subgraphs=subgraphs,
        in_graph=finding.graph is not None,
        node=_node_lookup(graph, node) if graph and node else None,
        assertion=assertion(finding, node, cell.pipeline),
    )
    standard = [
        f"import {name}" for name in _STANDARD_MODULES if re.search(rf"\b{name}\.", function)
    ]
    imports = _sorted(
        [*source.imports, *standard, "from types import SimpleNamespace", "import torch"]
    )
    return f"{_header(finding, environment)}\n\n{imports}\n\n\n{source.body}\n\n\n{function}"


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["repr"] = repr
    return environment.get_template("script.py.jinja")


def _header(finding: Finding, environment: Environment) -> str:
    """Comments, which no text of the user's can end as it could a docstring."""
    where = f"torch {environment.torch}, {environment.device}"
    facts = (line.replace(f"  ({finding.file}:{finding.line})", "") for line in details(finding))
    lines = [f"Fails on {where}: {headline(finding)}", *(f"  {line}" for line in facts)]
    return "\n".join(f"# {line}".rstrip() for line in literal("\n".join(lines)).splitlines())


def _sorted(imports: list[str]) -> str:
    """The standard library first, then the rest."""
    blocks = defaultdict(list)
    for line in sorted(set(imports), key=lambda line: (line.startswith("from"), line)):
        package = line.split()[1].partition(".")[0]
        blocks[package != "__future__", package not in sys.stdlib_module_names].append(line)
    return "\n\n".join("\n".join(blocks[key]) for key in sorted(blocks))


def _way_to(cell: Cell, last: str | None) -> dict[str, list[str]]:
    """The stages from the first to this one, each with the names of the passes applied to it."""
    parents = {stage.name: stage.parent for stage in cell.stages}
    names: list[str] = []
    while last is not None:
        names, last = [last, *names], parents.get(last)
    way: dict[str, list[str]] = {}
    for name in names:
        if name.startswith(PASS_PREFIX):
            way[next(reversed(way))].append(name.removeprefix(PASS_PREFIX))
        else:
            way[name] = []
    return way


def _place(cell: Cell, finding: Finding) -> tuple[Graph, GraphNode] | tuple[None, None]:
    nodes = (each for stage in cell.stages if stage.name == finding.stage for each in stage.nodes())
    wanted = (finding.graph, finding.node)
    return next(((g, n) for g, n in nodes if (g.name, n.name) == wanted), (None, None))


def _graph_path(name: str) -> tuple[str, int, list[int]]:
    """`backward #2 > subgraph #1` as a role and indices."""
    outer, *inner = name.split(" > ")
    role, _, number = outer.partition(" #")
    return role, int(number or 1) - 1, [int(each.partition("#")[2]) - 1 for each in inner]


def _node_lookup(graph: Graph, node: GraphNode) -> str:
    """By op where that is possible, since a fix in torch is likely to rename the node."""
    if node.op.startswith(("aten.", "prims.")):
        index = [each.name for each in graph.nodes if each.op == node.op].index(node.name)
        return f"[n for n in graph.graph.nodes if n.target is torch.ops.{node.op}][{index}]"
    return f"{{n.name: n for n in graph.graph.nodes}}[{node.name!r}]"


def why_it_misses(script: str, finding: Finding, seconds: float) -> str | None:
    """Run the script. None if it fails as the finding says, else what it did instead."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "reproducer.py")
        path.write_text(script, encoding="utf-8")
        try:
            ran = subprocess.run(
                [sys.executable, path],
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=seconds,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return f"it ran for more than {seconds:g} s"
    if ran.returncode == 0:
        return "it passes"
    if re.search(_failure(finding), ran.stderr, re.MULTILINE):
        return None
    return "it fails in another way:\n" + "\n".join(ran.stderr.splitlines()[-8:])


def _failure(finding: Finding) -> str:
    if finding.kind == "raised":
        error = re.split(r"[:\n]", finding.actual)[0]
        return rf"^(\[rank\d+\]: )?[\w.]*\b{re.escape(error)}\b"
    # From the script's own assertion, and not from one inside torch.
    return r"in reproduce\n(\[rank\d+\]: )? +(assert |torch\.testing\.assert_close)"
