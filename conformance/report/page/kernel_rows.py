"""Inductor's kernels and their code as rows, related through the nodes that they were made of."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from conformance.data.ops import kernel_name
from conformance.data.trace import KernelMap
from conformance.report.page.rows import Place, Row
from conformance.report.wording import format_count, spell_out, split_lines

_KERNEL_WORD = re.compile(r"[\w.]+(?::\d+)?")
_KERNEL_START = re.compile(r"(\w+) = async_compile\.")
_CODE_START = re.compile(r"\w+ = async_compile\.|\s*def call\(")
_CODE_END = re.compile(r"runner = Runner\(|def (get_args|benchmark_compiled_module)\(")
_NO_NODE = "Inductor's mapping names no node for it"


def describe_unmapped(kernels: KernelMap) -> str:
    """Say how many of a graph's kernels are mapped to no node, or return "" if none."""
    mapped = {kernel_name(key) for key, names in kernels.kernel_to_post.items() if names}
    built = {*kernels.built, *map(kernel_name, kernels.kernel_to_post)}
    if built <= mapped:
        return ""
    some = f"{len(built - mapped)} of " if mapped else ""
    which = f"{some}the {format_count(len(built), 'kernel')} of graph {kernels.graph}"
    return spell_out(f"Inductor's mapping names no node for {which}")


def make_kernel_rows(kernels: KernelMap, nodes: Mapping[str, tuple[Place, Row]]) -> Iterator[Row]:
    """Yield a heading, a row for each call of a kernel, and one for each line of generated code."""
    backward = bool(nodes) and all(row.backward for _, row in nodes.values())
    yield Row(
        spell_out(f"kernels of graph {kernels.graph}"),
        "heading",
        backward=backward,
        unmapped=describe_unmapped(kernels),
    )
    members: dict[str, list[Row]] = defaultdict(list)
    for key, names in kernels.kernel_to_post.items():
        for name in {key, kernel_name(key)}:
            members[name] += (nodes[node][1] for node in names if node in nodes)
    for key in [*kernels.kernel_to_post, *(n for n in kernels.built if n not in members)]:
        made_of = [nodes[node] for node in kernels.kernel_to_post.get(key, ()) if node in nodes]
        row = Row(
            f": {', '.join(row.label for _, row in made_of) or 'unmapped'}",
            "node",
            name=spell_out(f"{kernels.graph}/{key}"),
            gutter="bwd" if backward else "",
            label=spell_out(key),
            parents=tuple(place for place, _ in made_of),
            origin="Inductor's own mapping says so" if made_of else _NO_NODE,
            backward=backward,
        )
        yield _relate(row, members.get(key, []))
    yield Row(spell_out(f"generated code of graph {kernels.graph}"), "heading")
    start, code = _cut_boilerplate(split_lines(kernels.code))
    for number, (line, owner) in enumerate(_find_owners(code, members), start=start + 1):
        row = Row(spell_out(line), gutter=str(number), backward=backward)
        yield _relate(row, members.get(owner, []))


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
        named = next((word for word in _KERNEL_WORD.findall(line) if word in kernels), "")
        # A comment before each call tells it from the other calls of the same kernel.
        handle = named if ":" in named else handle
        yield line, defining or (handle if named == kernel_name(handle) else named)
        if line.startswith("'''"):
            defining = ""


def _relate(row: Row, nodes: list[Row]) -> Row:
    """Give a row the eager calls and the source lines of these nodes."""
    calls = sorted({call for node in nodes for call in node.calls})
    lines = sorted({line for node in nodes for line in node.lines})
    return replace(row, calls=tuple(calls), lines=tuple(lines))
