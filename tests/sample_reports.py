"""Reports for the tests of their views."""

from pathlib import Path

from conformance.data.results import REPORT_FORMAT, Cell, Environment, Finding, Report, Status
from conformance.data.trace import Frame, Graph, GraphNode, Stage
from conformance.report.json_file import read_report

# A real run's report. Never regenerate it: that it still opens is the promise of format 1.
FORMAT_1 = Path(__file__).parent / "report" / "report_format_1.json"

MARKUP = "</script><b id=x>*a*|\\|`` ```&amp; @team [red]:smile: {{7}} ]]> [a](b) שלום 日本語"
CONTROLS, SPELLED = "\x1b[2J\x00\x0c\r\u202e", r"\x1b[2J\x00\x0c\r\u202e"


def format_1():
    return read_report(FORMAT_1)


def report_of(*cells, **fields):
    return Report(REPORT_FORMAT, Environment("2.13.0", "3.11.7", "cpu"), cells, **fields)


def report_saying(text):
    """A report with `text` in every place that a user or torch can put words."""
    frame = Frame("/project/model.py", 1, "forward", text)
    node = GraphNode("n", "call", "aten.sin.default", annotation={"k": text}, frames=(frame,))
    stage = Stage(f"pass:{text}", graphs=(Graph("forward", "forward", (node,)),))
    where = {"graph": "forward", "node": "n", "file": frame.file, "line": 1}
    finding = Finding("annotations", "wrong", stage.name, node.op, text, text, text, **where)
    known = Finding("outputs", "wrong", known="some-defect", message=text)
    sources = {frame.file: f"{text}\n"}
    return report_of(
        Cell(text, "dynamo", Status.FAILED, (finding, known), stages=(stage,), sources=sources),
        Cell("broken", f"backend-{text}", Status.ERROR, reason=f"{text}.", output=f"{text}."),
        Cell("skipped", "eager", Status.UNSUPPORTED, reason=text),
        defects={"some-defect": text},
        notes=(text,),
    )


def large_report(count):
    """One line of source for every ten nodes, in two stages, with a finding on the last node."""
    lines = [f"x = step_{number}(x)" for number in range(count // 10)]
    frames = [Frame("/project/model.py", n, "forward", text) for n, text in enumerate(lines, 1)]
    nodes = tuple(
        GraphNode(f"n{i}", "call", "aten.sin.default", frames=(frames[i // 10],), call=i)
        for i in range(count)
    )
    graphs = (Graph("joint", "joint", nodes),)
    stages = (Stage("captured", graphs=graphs), Stage("joint", "captured", graphs=graphs))
    finding = Finding("annotations", "missing", "joint", graph="joint", node=nodes[-1].name)
    sources = {"/project/model.py": "\n".join(lines)}
    cell = Cell("large", "aot_joint", Status.FAILED, (finding,), stages=stages, sources=sources)
    return report_of(cell)
