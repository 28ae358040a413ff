"""`conformance profile`, on a real watch and its trace, and on traces with times that we chose."""

import gzip
import json
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from profiled_program import place_of
from sample_reports import CONTROLS, FORMAT_1, SPELLED, report_of

from conformance.cli import main
from conformance.data.results import Cell, Status
from conformance.data.trace import Frame, Graph, GraphNode, KernelMap, Launch, StackTrace, Stage
from conformance.report.json_file import read_report, to_json

ADDED = ("source", "modules", "annotations", "phase")


def profile(*arguments):
    return CliRunner().invoke(main, ["profile", *map(str, arguments)])


def read_table(output, what):
    """Return each row's total, forward, backward and shared milliseconds, by its first word."""
    rows = output.split(f"Milliseconds by {what}\n")[1].split("\n\n")[0].split("\n")[2:]
    cells = (row.split(maxsplit=5) for row in rows)
    return {name.split("  ")[0].strip(): list(map(float, times)) for _, *times, name in cells}


@pytest.fixture(scope="module")
def real(watched, tmp_path_factory):
    out = tmp_path_factory.mktemp("profile") / "out.json"
    ran = profile(watched / "run.json", watched / "trace.json.gz", "-o", out)
    assert ran.exit_code == 0, ran.output
    return ran.output, json.loads(out.read_text("utf-8"), parse_float=Decimal)


def test_each_kernel_of_a_real_step_has_the_lines_of_its_ops(real):
    a, b = {"part": "a"}, {"part": "b"}
    step = [
        ("erf_sin", "forward", ["x.sin()", "y.erf()"], ["wave"], [a]),
        ("aten::mm", "forward", ["hidden @"], [], [b]),
        ("tanh", "forward", [".tanh()"], [], []),
        ("tanh_backward", "backward", [".tanh()"], [], []),
        ("aten::mm", "backward", ["hidden @"], [], [b]),
        ("aten::mm", "backward", ["hidden @"], [], [b]),
        ("cos", "backward", ["x.sin()", "y.erf()"], ["wave"], [a]),
        ("exp", "forward", ["# one"], [], []),
        ("mul", "backward", ["# one"], [], []),
        ("exp", "forward", ["# other"], [], []),
        ("mul", "backward", ["# other"], [], []),
        ("exp", "forward", ["# one"], [], []),
        ("sigmoid", "forward", [".sigmoid()"], [], []),  # though a pass took its stack trace
        ("aten::bmm", "forward", ["torch.bmm"], [], []),
        ("aten::mm", "forward", ["torch.mm"], [], []),
        ("isnan", "forward", [".isnan()"], [], []),
        ("atan", "forward", [".atan()"], [], []),
        ("aten::mm", "forward", ["torch.cond"], [], []),  # both branches have a node `mm`
    ]
    events = [event for event in real[1]["traceEvents"] if event.get("args", {}).get("source")]
    events.sort(key=lambda event: event["ts"])
    for event, (name, phase, lines, modules, annotations) in zip(events, step * 2, strict=True):
        args = event["args"]
        assert name in event["name"]
        assert [Path(place).name for place in args["source"]] == list(map(place_of, lines)), name
        assert (args["phase"], args["modules"], args["annotations"]) == (
            phase,
            modules,
            annotations,
        )


def test_the_twins_share_a_cache_key_and_a_graph_with_a_pass_has_none(watched):
    cells = read_report(watched / "run.json").cells
    _, one, other, _, uncached, _ = (cell.stages[-1].kernels[0] for cell in cells)
    assert one.cache_key == other.cache_key != "" == uncached.cache_key


def test_without_provenance_the_kernels_bring_no_finding(watched):
    cell = read_report(watched / "run.json").cells[0]
    assert (cell.status, cell.stages[-1].name) == (Status.PASSED, "kernels")


def test_the_tables_add_up_to_the_time_of_the_events(real):
    events = (event for event in real[1]["traceEvents"] if "phase" in event.get("args", {}))
    whole = float(sum(event["dur"] for event in events)) / 1000
    for what in ("line", "module", "annotation"):
        totals = [times[0] for times in read_table(real[0], what).values()]
        assert sum(totals) == pytest.approx(whole, abs=0.001 * len(totals))
    assert "torch disagrees: the stack traces" in real[0]


def test_nothing_of_the_trace_is_lost(real, watched):
    original = json.loads(
        gzip.decompress((watched / "trace.json.gz").read_bytes()), parse_float=Decimal
    )
    events = [
        event | {"args": {k: v for k, v in event["args"].items() if k not in ADDED}}
        if "args" in event
        else event
        for event in real[1]["traceEvents"]
    ]
    assert real[1] | {"traceEvents": events} == {"annotatedBy": "fx-conformance", **original}


def test_it_does_not_import_torch(watched):
    code = "import sys; sys.modules['torch'] = None; from conformance.cli import main; main()"
    arguments = ["profile", watched / "run.json", watched / "trace.json.gz"]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True, capture_output=True)


# Made-up runs. Node `nN` is on line N of m.py.


def cell_of(*launches, name="m", text="code", **facts):
    """A watched compilation. Each launch is a kernel's name, and the lines that it computes."""
    frames = {n: Frame("m.py", n, "f", f"{text}{n}()") for n in range(1, 30)}
    nodes = tuple(GraphNode(f"n{n}", "call", "sin", call=n, true_frame=frames[n]) for n in frames)
    calls = tuple(
        Launch(kernel, f"{kernel}:{number}", tuple((f"n{n}",) for n in lines), ("n1", "n2"))
        for number, (kernel, *lines) in enumerate(launches)
    )
    facts = {"cache_key": "fkey", "process": 7, "untracked": True} | facts
    graphs = (Graph("forward", "forward", nodes),)
    stages = (
        Stage("captured", graphs=graphs, is_truth=True),
        Stage("post_grad", "captured", graphs=graphs),
        Stage("kernels", "post_grad", kernels=(KernelMap("forward", launches=calls, **facts),)),
    )
    return Cell(name, "inductor", Status.PASSED, stages=stages)


def event(name, start, length, cat="cpu_op", pid=7, tid=1, **args):
    where = {"pid": pid, "tid": tid, "ts": start * 1000, "dur": length * 1000}
    return {"ph": "X", "cat": cat, "name": name, **where, "args": args}


def call(*names, key="fkey", start=0, pid=7):
    """A call of a graph that takes 100 ms, and in which each kernel takes 2 ms."""
    kernels = (event(name, start + 1 + 2 * n, 2, pid=pid) for n, name in enumerate(names))
    return [event(f"## Call CompiledFxGraph {key} ##", start, 100, pid=pid), *kernels]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_profile(cells, events, *options):
        Path("run.json").write_bytes(to_json(report_of(*cells, watched=True)))
        Path("a trace.json").write_text(json.dumps({"traceEvents": events}), encoding="utf-8-sig")
        return profile("run.json", "a trace.json", *options)

    return run_profile


def totals(ran):
    assert ran.exit_code == 0, ran.output
    return {name: times[0] for name, times in read_table(ran.output, "line").items() if times[0]}


def test_a_fused_kernel_is_shared_and_an_unknown_one_has_a_row_of_its_own(run):
    cell = cell_of(("cpp_fused_a_0", 1, 2), ("extern_kernels.mm", 2))
    names = "graph_0_cpp_fused_a_0", "aten::copy_", "aten::mm"
    ran = run([cell], [*call(*names), *call(*names, start=200)])
    assert read_table(ran.output, "line") == {
        "m.py:2": [6, 6, 0, 2],
        "m.py:1": [2, 2, 0, 2],
        "(not attributed)": [4, 4, 0, 0],
    }
    assert "Attributed 66.7% of the 12.000 ms" in ran.output and "in copy_." in ran.output


def test_on_a_gpu_the_time_is_that_of_the_work_that_a_launch_started(run):
    cell = cell_of(("triton_poi_fused_a_0", 1), ("extern_kernels.bias_addmm", 2))
    on_gpu = {"pid": 0, "tid": 9}
    events = [
        *call("triton_poi_fused_a_0", "aten::addmm"),
        event("cuLaunchKernel", 1.5, 1, "cuda_driver", correlation=11),
        event("cudaMemsetAsync", 3.1, 0.2, "cuda_runtime", correlation=12),
        event("cudaLaunchKernel", 4, 0.5, "cuda_runtime", correlation=13),
        event("## Call CompiledFxGraph fkey ##", 300, 90, "gpu_user_annotation", **on_gpu),
        event("triton_poi_fused_a_0", 300, 30, "kernel", **on_gpu, correlation=11),
        event("Memset (Device)", 330, 1, "gpu_memset", **on_gpu, correlation=12),
        event("sm90_xmma_gemm", 340, 50, "kernel", **on_gpu, correlation=13),
        event("cudaLaunchKernel", 150, 1, "cuda_runtime", correlation=14),
        event("optimizer_kernel", 400, 70, "kernel", **on_gpu, correlation=14),
        {"ph": "s", "id": 13, "pid": 7, "tid": 1, "ts": 4000, "cat": "ac2g", "name": "ac2g"},
    ]
    assert totals(run([cell], events, "-o", "out.json")) == {"m.py:1": 30, "m.py:2": 51}
    written = json.loads(Path("out.json").read_bytes())["traceEvents"]
    sources = {e["name"]: e["args"].get("source") for e in written if e["cat"] == "kernel"}
    assert sources == {
        "triton_poi_fused_a_0": ["m.py:1"],
        "sm90_xmma_gemm": ["m.py:2"],
        "optimizer_kernel": None,
    }


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["aten::mm", "cpp_fused_b_1", "aten::mm"], {"m.py:4": 2, "m.py:5": 2, None: 2}),
        (["aten::mm", "cpp_fused_a_0", "aten::mm"], {"m.py:1": 2, "m.py:2": 2, None: 2}),
        (["cpp_fused_a_0"] * 3, {"m.py:2": 6}),
    ],
    ids=["second branch", "first branch", "loop"],
)
def test_a_launch_that_the_order_leaves_open_is_not_guessed(run, names, expected):
    mm = "extern_kernels.mm"
    cell = cell_of((mm, 1), ("cpp_fused_a_0", 2), (mm, 3), ("cpp_fused_b_1", 4), (mm, 5))
    assert totals(run([cell], call(*names))) == {
        name or "(not attributed)": time for name, time in expected.items()
    }


def test_ranks_with_the_same_graph_are_told_apart_by_process_or_not_at_all(run):
    cells = [cell_of(("cpp_fused_a_0", n), name=f"rank {n}", process=n) for n in (1, 2)]
    assert totals(run(cells, call("cpp_fused_a_0", pid=2))) == {"m.py:2": 2}
    ran = run(cells, call("cpp_fused_a_0", pid=3))
    assert totals(ran) == {"(not attributed)": 2} and "was not watched" in ran.output


def test_a_trace_without_cpp_events_gets_the_setting_and_counts_their_time_as_unknown(run):
    ran = run([cell_of(("cpp_fused_a_0", 1), ("extern_kernels.mm", 2))], call("aten::mm"))
    assert totals(ran) == {"m.py:2": 2, "(not attributed)": 98}
    assert "TORCHINDUCTOR_CPP_ENABLE_KERNEL_PROFILE=1" in ran.output


@pytest.mark.parametrize(
    ("facts", "said"),
    [
        ({"kernel_to_post": {"cpp_fused_a_0:0": ("n1",)}}, []),
        ({"kernel_to_post": {"cpp_fused_a_0:0": ("n1", "n2")}, "without_code": ("n2",)}, []),
        ({"kernel_to_post": {"cpp_fused_a_0:0": ("n1", "n2")}}, ["leads to other lines"]),
        ({}, ["names no node"]),
    ],
)
def test_it_says_where_inductors_mapping_disagrees(run, facts, said):
    ran = run([cell_of(("cpp_fused_a_0", 1), untracked=False, **facts)], call("cpp_fused_a_0"))
    assert totals(ran) == {"m.py:1": 2}
    assert re.findall(r"torch disagrees: Inductor's mapping (.*?)\.", ran.output) == said


@pytest.mark.parametrize(("code", "is_said"), [("code1()", False), ("code2()", True)])
def test_it_says_where_a_kernels_stack_traces_disagree(run, code, is_said):
    traces = {"cpp_fused_a_0:0": (StackTrace(0, code),)}
    ran = run([cell_of(("cpp_fused_a_0", 1), stack_traces=traces)], call("cpp_fused_a_0"))
    assert totals(ran) == {"m.py:1": 2} and ("the stack traces" in ran.output) == is_said


def test_rows_beyond_the_twentieth_are_summed_and_users_text_stays_text(run):
    cells = [cell_of(("cpp_fused_a_0", *range(1, 26)), text=f"[red]{CONTROLS}")]
    ran = run(cells, call("cpp_fused_a_0"))
    assert totals(ran)["5 more, which -v lists"] == 0.4 and f"[red]{SPELLED}" in ran.output
    assert len(totals(run(cells, call("cpp_fused_a_0"), "-v"))) == 25


@pytest.mark.parametrize(
    ("key", "events"),
    [
        ("fkey", call("cpp_fused_a_0", key="fother")),
        ("", call("cpp_fused_b_0", key="None")),
        ("fkey", [*call("cpp_fused_a_0", pid=8), *call("aten::mm", key="f2", start=200, pid=8)]),
    ],
    ids=["other key", "no keys", "one graph in common"],
)
def test_a_trace_of_another_run_is_refused_by_name(run, key, events):
    ran = run([cell_of(("cpp_fused_a_0", 1), cache_key=key)], events, "-o", "out.json")
    assert ran.exit_code == 2 and not Path("out.json").exists()
    assert "a trace.json and run.json come from different runs" in ran.output


def test_a_graph_of_the_same_process_that_was_not_watched_is_not_attributed(run):
    events = [*call("cpp_fused_a_0"), *call("aten::mm", key="f2", start=200)]
    ran = run([cell_of(("cpp_fused_a_0", 1))], events)
    assert totals(ran) == {"m.py:1": 2, "(not attributed)": 2}


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("t.json", b'{"traceEvents": [{"name"', "cut short"),
        ("t.json", b"{}", "has no traceEvents"),
        ("t.json", b"[1]", "not a trace of torch.profiler"),
        ("t.json", b'{"traceEvents": []}', "has no call of a graph"),
        ("t.json", "{}".encode("utf-16"), "not JSON in UTF-8"),
        ("t.json.gz", gzip.compress(b"{}", mtime=0)[:-4], "cut short"),
        ("t.json.gz", b"{}", "not gzipped"),
    ],
)
def test_a_bad_trace_is_named_with_the_cause(run, name, data, said):
    run([cell_of(("cpp_fused_a_0", 1))], [])
    Path(name).write_bytes(data)
    ran = profile("run.json", name)
    assert ran.exit_code == 2 and name in ran.output and said in ran.output


def test_a_report_that_cannot_serve_is_named_with_the_cause(run):
    ran = run([replace(cell_of(), stages=())], call())
    assert ran.exit_code == 2 and "run.json has no kernels" in ran.output
    assert "not the report of a watch" in profile(FORMAT_1, "a trace.json").output


@pytest.mark.parametrize("name", ["out.json", "out.json.gz"])
def test_the_output_replaces_only_an_earlier_one(run, name):
    cells, events = [cell_of(("cpp_fused_a_0", 1))], call("cpp_fused_a_0")
    assert [run(cells, events, "-o", name).exit_code for _ in range(2)] == [0, 0]
    assert totals(profile("run.json", name)) == {"m.py:1": 2}
    Path(name).write_bytes(theirs := gzip.compress(b'{"traceEvents": []}'))
    for target in (name, "a trace.json", "run.json"):
        assert run(cells, events, "-o", target).exit_code == 2
    assert Path(name).read_bytes() == theirs
