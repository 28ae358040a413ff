"""Inductor's kernels and their code as rows, related through the nodes that they compute."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from conformance.data.ops import kernel_name
from conformance.data.trace import KernelMap
from conformance.report.launches import KernelCall
from conformance.report.page.rows import Place, Row
from conformance.report.wording import spell_out, split_lines

_KERNEL_WORD = re.compile(r"[\w.]+(?::\d+)?")
_KERNEL_START = re.compile(r"(\w+) = async_compile\.")
_CODE_START = re.compile(r"\w+ = async_compile\.|\s*def call\(")
_CODE_END = re.compile(r"runner = Runner\(|def (get_args|benchmark_compiled_module)\(")

FindRow = Callable[[str, str], tuple[Place, Row]]  # by the names of a graph and of a node in it


def make_kernel_rows(
    kernels: KernelMap, calls: Sequence[KernelCall], find_row: FindRow, *, backward: bool
) -> Iterator[Row]:
    """Yield a heading, a row for each call of a kernel, and one for each line of generated code."""
    yield Row(spell_out(f"kernels of graph {kernels.graph}"), "heading", backward=backward)
    members: dict[str, list[Row]] = defaultdict(list)  # by a kernel's name, and by a call's key
    turns: Counter[str] = Counter()
    for call in calls:
        key = call.launch.key or call.launch.kernel
        turns[key] += 1
        label = key if turns[key] == 1 else f"{key}#{turns[key]}"
        computed = [find_row(graph.name, node.name) for graph, node in call.nodes]
        rows = [row for _, row in computed]
        for name in {key, call.launch.kernel}:
            members[name] += rows
        row = Row(
            f": {', '.join(row.label for row in rows) or 'no node is known'}",
            "node",
            name=spell_out(f"{kernels.graph}/{label}"),
            gutter="bwd" if backward else "",
            label=spell_out(label),
            parents=tuple(place for place, _ in computed),
            origin="it computes these nodes" if kernels.launches else "Inductor's mapping says so",
            backward=backward,
            facts=tuple(_list_claims(kernels, call, find_row)),
        )
        yield _relate(row, rows)
    yield Row(spell_out(f"generated code of graph {kernels.graph}"), "heading")
    start, code = _cut_boilerplate(split_lines(kernels.code))
    for number, (line, owner) in enumerate(_find_owners(code, members), start=start + 1):
        row = Row(spell_out(line), gutter=str(number), backward=backward)
        yield _relate(row, members.get(owner, []))


def _list_claims(
    kernels: KernelMap, call: KernelCall, find_row: FindRow
) -> Iterator[tuple[str, str]]:
    """Yield what Inductor itself says of a call of a kernel."""
    if call.mapped is None:
        yield "torch's mapping", "was off; INDUCTOR_PROVENANCE=1 turns it on"
        return
    labels = {node.name: find_row(kernels.graph, node.name)[1].label for node in call.mapped}
    names = kernels.kernel_to_post.get(call.launch.key or "", ())
    said = ", ".join(labels.get(name) or spell_out(name) for name in names)
    yield "torch's mapping", said or "names no node"
    if traces := kernels.stack_traces.get(call.launch.key or ""):
        yield "torch's traces", spell_out("\n".join(dict.fromkeys(trace.code for trace in traces)))


def _cut_boilerplate(code: list[str]) -> tuple[int, list[str]]:
    """Cut the code down to the kernels and their caller. Also return where that starts."""
    start = next((index for index, line in enumerate(code) if _CODE_START.match(line)), 0)
    ends = (index for index, line in enumerate(code) if index > start and _CODE_END.match(line))
    return start, code[start : next(ends, None)]


def _find_owners(code: list[str], kernels: dict[str, list[Row]]) -> Iterator[tuple[str, str]]:
    """Yield each line of code with the kernel that it defines or calls."""
    defining = handle = ""
    for line in code:
        if start := _KERNEL_START.match(line):
            defining = start[1]
        words = (word.removesuffix(".run") for word in _KERNEL_WORD.findall(line))
        named = next((word for word in words if word in kernels), "")
        # A comment before each call tells it from the other calls of the same kernel.
        handle = named if ":" in named else handle
        yield line, defining or (handle if named == kernel_name(handle) else named)
        if line.startswith("'''"):
            defining = ""


def _relate(row: Row, nodes: list[Row]) -> Row:
    """Give a row the calls and the source lines of these nodes."""
    return replace(
        row,
        calls=tuple(sorted({call for node in nodes for call in node.calls})),
        lines=tuple(sorted({line for node in nodes for line in node.lines})),
        callers=tuple(sorted({line for node in nodes for line in node.callers})),
    )
