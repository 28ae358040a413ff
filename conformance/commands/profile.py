from pathlib import Path

import click

from conformance.commands import _shared as shared
from conformance.data.errors import InputError
from conformance.report import file_kinds
from conformance.report.json_file import read_report
from conformance.report.profile.chrome_trace import read_trace, write_trace
from conformance.report.profile.graph_calls import find_graph_calls
from conformance.report.profile.matching import UNWATCHED, match_calls
from conformance.report.profile.origins import list_watched_graphs
from conformance.report.profile.tables import describe_times, tabulate_times
from conformance.report.terminal import make_console, print_table, say

_ROWS = 20


@click.command("profile")
@click.argument("run", metavar="RUN.json", type=shared.FILE)
@click.argument("trace_file", metavar="TRACE.json", type=shared.FILE)
@click.option(
    "-o",
    "--output",
    type=shared.Output(file_kinds.TRACE),
    help="Write the trace again, with each kernel's source in its args.",
)
@shared.verbose_option
def command(run: Path, trace_file: Path, output: Path | None, verbose: bool) -> None:
    """Attribute the time of compiled kernels in a profile to source lines.

    RUN.json is the report of a watch, and TRACE.json a Chrome trace that torch.profiler wrote in
    the same run. Traces whose names end in .gz are gzipped.
    """
    report = read_report(run)
    if not report.watched:
        raise InputError(f"{run}: not the report of a watch; `conformance watch --json` writes one")
    graphs = list(list_watched_graphs(report))
    if not any(graph.kernels.process for graph in graphs):
        raise InputError(
            f"{run} has no kernels: Inductor built none, or an older fx-conformance wrote it"
        )
    trace = read_trace(trace_file)
    calls = find_graph_calls(trace.events)
    if not calls:
        raise InputError(
            f"{trace_file} has no call of a graph that Inductor compiled: "
            "profile a compiled step, with ProfilerActivity.CPU among the activities"
        )
    kernels = list(match_calls(calls, graphs))
    is_unwatched = [kernel.why_unknown == UNWATCHED for kernel in kernels]
    is_same_process = calls[0].identity.process in {graph.kernels.process for graph in graphs}
    # A watch of one block sees only some of its process's graphs.
    if any(is_unwatched) and (all(is_unwatched) or not is_same_process):
        raise InputError(f"{trace_file} and {run} come from different runs: their graphs differ")
    console = make_console(stderr=output == Path("/dev/stdout"))
    for table in tabulate_times(kernels, None if verbose else _ROWS):
        print_table(console, table)
    say(console, "\n" + "\n".join(describe_times(kernels)))
    if not is_same_process:
        say(
            console,
            f"{trace_file} has the same graphs, but comes from a process that was not watched.",
        )
    if output:
        additions = ((k.events, {**k.origin.as_args(), "phase": k.phase}) for k in kernels)
        write_trace(output, trace, additions)
