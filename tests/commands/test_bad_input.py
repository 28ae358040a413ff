"""Bad input gets a short message with the file and the cause, and costs no snapshot."""

import pytest
from running import case_text, contents, forked, probe_text, read_cells
from support import conformance, write

GOOD = case_text()


def given(fields):
    return case_text(fields=fields)


# By case: its text, and what the message has to say.
BAD_CASES = {
    "syntax": ("x = 1\ndef f(:\n", "syntax.py:2: SyntaxError"),
    "null_bytes": ("x = 1\0\n", "null bytes"),
    "empty": ("", "no case here"),
    "not_a_case": ("case = 3\n", "must be a Case or a Probe, not int"),
    "import_error": ("import no_such_module\n", "No module named 'no_such_module'"),
    "exits_on_import": ("raise SystemExit(0)\n", "SystemExit"),
    "crashes_on_import": ("import os\nos.abort()\n", "importing it crashed with SIGABRT"),
    "field": (given("expects=[]"), "did you mean 'expect'?"),
    "node_field": (given("expect=[Node('sin', anotation={})]"), "did you mean 'annotation'?"),
    "no_inputs": (GOOD.replace("inputs=lambda: (torch.randn(3),),", ""), "'inputs'"),
    "pipeline": (given("pipelines=['dinamo']"), "did you mean 'dynamo'?"),
    "bare_pipeline": (given("pipelines='dynamo'"), "must be a list of pipeline names"),
    "stage": (given("expect=[Node('sin', stage='jiont')]"), "did you mean 'joint'?"),
    "stage_never_runs": (
        given("pipelines=['dynamo'], expect=[Node('sin', stage='joint')]"),
        "names the stage 'joint'",
    ),
    "feature": (given("pipelines=['dynamo'], requires=['anotate']"), "did you mean 'annotate'?"),
    "config": (given("pipelines=['dynamo'], config={'dynamo.verbos': 1}"), "'dynamo.verbose'"),
    "bare_tensor": (GOOD.replace("(torch.randn(3),)", "torch.randn(3)"), "write `(x,)`"),
    "module_for_factory": (GOOD.replace("lambda: model", "torch.nn.ReLU()"), "must be a factory"),
    "fails_in_eager": (case_text("return x @ x[:2]"), "the model fails in eager: RuntimeError"),
    "not_repeatable": (
        case_text("return x + next(N)", "pipelines=['eager']") + "N = iter(range(9))\n",
        "two eager runs differ",
    ),
    "probe_raises": (probe_text("return 1 / 0"), "the probe raised ZeroDivisionError"),
    "no_compiler": (given("pipelines=['inductor']"), "Inductor needs a C++ compiler"),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One update over all the bad cases, each of which had a snapshot when it was still good."""
    folder = tmp_path_factory.mktemp("bad")
    write(folder / "cases/good.py", GOOD)
    update = ("run", "-n", 0, "--snapshots", "snapshots", "--snapshot-update")
    assert forked(*update, cwd=folder).status == 0
    for name, (text, _) in BAD_CASES.items():
        write(folder / f"cases/{name}.py", text)
        for pipeline in ("eager", "dynamo", "inductor", "probe"):
            write(folder / f"snapshots/{name}/{pipeline}.txt", "as it was\n")
    before = contents(folder / "snapshots")
    ran = conformance(*update, "--json", "report.json", cwd=folder, CXX="no-such-compiler")
    cells = {case: cell for (case, _), cell in read_cells(folder / "report.json").items()}
    return ran, cells, before, contents(folder / "snapshots")


@pytest.mark.parametrize("name", BAD_CASES)
def test_a_bad_case_is_an_error_that_names_its_file_and_cause(run, name):
    ran, cells, _, _ = run
    cause, reason = BAD_CASES[name][1], cells[name]["reason"]
    assert cells[name]["status"] == "error"
    assert f"{name}.py" in reason
    assert cause in reason
    assert cause in ran.stdout
    assert len(reason.splitlines()) <= 3


def test_bad_cases_cost_no_snapshot_and_no_other_result(run):
    ran, cells, before, after = run
    assert ran.returncode == 2
    assert cells["good"]["status"] == "passed"
    assert "Traceback" not in ran.stdout + ran.stderr
    assert after == before


def assert_refused(ran, *words):
    assert ran.status == 2, ran.text
    assert all(word in ran.text for word in words), ran.text
    assert "Traceback" not in ran.text
    assert len(ran.text.strip().splitlines()) <= 6, ran.text


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["nowhere"], "nowhere: no such file or folder"),
        (["notes/a.txt"], "a case is a .py file"),
        (["notes"], "no case files in notes"),
        (["-k", "nothing"], "no cell matches the selection: cases, nothing"),
        (["-k", "good and ("], "-k"),
        (["-k", "good and (", "-n", 1], "-k"),
        (["--pipeline", "inductor"], "no cell matches the selection: cases, inductor"),
        (["--pipeline", "indcutor"], "did you mean 'inductor'?"),
        (["--shard", "3/2"], "--shard takes I/N"),
        (["--shard", "2/2"], "no cell matches the selection: cases, 2/2"),
        (["--timeout", 0], "--timeout"),
        (["--root", ".", "--snapshot-update"], "name a folder with --snapshots"),
        (["--defect", "copy-loses-metdata"], "did you mean 'copy-loses-metadata'?"),
        (["--defect", "copy-loses-metadata"], "no cell shows copy-loses-metadata on torch"),
        (["-k", "copy-loses-metadata"], "pass --defect copy-loses-metadata"),
        (["--accept", "--strict"], "contradicts --accept"),
        (["--no-snapshots", "--snapshot-update"], "contradicts"),
        (["--root", "notes"], "is not inside the root"),
    ],
    ids=str,
)
def test_a_bad_command_line_is_refused(tmp_path, args, cause):
    write(tmp_path / "cases/good.py", GOOD)
    write(tmp_path / "notes/a.txt", "")
    assert_refused(forked("run", "-n", 0, *args, cwd=tmp_path), cause)


def test_a_link_to_nothing_is_refused(tmp_path):
    write(tmp_path / "cases/good.py", GOOD)
    (tmp_path / "cases/lost.py").symlink_to("nowhere.py")
    assert_refused(forked("run", cwd=tmp_path), "lost.py: No such file")


ENTRY = """
[[defect]]
slug = "a-defect"
summary = "Something."
torch = ">=2.9"
case = "good"
pipeline = "dynamo"
match = [{check = "annotations", op = "sin"}]
"""


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ENTRY.replace('"good"', '"good'), "line 6"),
        (ENTRY.replace("summary", "sumary"), "sumary"),
        (ENTRY.replace('case = "good"', ""), "`case`"),
        (ENTRY.replace(">=2.9", "2.9 and later"), "2.9 and later"),
        (ENTRY.replace("annotations", "anotations"), "did you mean 'annotations'?"),
        (ENTRY.replace('"dynamo"', '"dinamo"'), "did you mean 'dynamo'?"),
        (ENTRY.replace("op =", 'pipeline = "dinamo", op ='), "did you mean 'dynamo'?"),
        (ENTRY.replace(', op = "sin"', ""), "a match needs"),
        (ENTRY.replace('op = "sin"', 'error = "("'), "a-defect: missing )"),
        (ENTRY * 2, "used twice"),
        (ENTRY.replace("op =", 'kind = "Missing", op ='), "not 'Missing'"),
        (f"format = 4\nnew_field = 1\n{ENTRY}", "needs a newer"),
        (ENTRY.encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_malformed_defects_file_is_refused(tmp_path, text, cause):
    write(tmp_path / "cases/good.py", GOOD)
    data = text if isinstance(text, bytes) else text.encode()
    (tmp_path / "cases/known_defects.toml").write_bytes(data)
    assert_refused(forked("run", cwd=tmp_path), "known_defects.toml", cause)


@pytest.mark.parametrize("name", ["good/dynamo.txt", "environments.toml"])
def test_a_snapshot_in_utf_16_is_named_and_kept(tmp_path, name):
    write(tmp_path / "cases/good.py", GOOD)
    run = ("run", "-n", 0, "--snapshots", "snapshots")
    assert forked(*run, "--snapshot-update", cwd=tmp_path).status == 0
    file = tmp_path / "snapshots" / name
    file.write_text(file.read_text(encoding="utf-8"), encoding="utf-16")
    before = contents(tmp_path / "snapshots")
    ran = forked(*run, cwd=tmp_path)
    assert ran.status in (1, 2)
    assert f"snapshots/{name}: not UTF-8 text, but UTF-16; save it as UTF-8" in ran.text
    assert contents(tmp_path / "snapshots") == before


@pytest.mark.parametrize("args", [("run", "-n", 0), ("audit", "cases/a.py:model")], ids=str)
@pytest.mark.parametrize("name", ["a.py", "_helper.py"])
def test_python_in_utf_16_is_named(tmp_path, args, name):
    write(tmp_path / "cases/a.py", f"import _helper\n{GOOD}")
    (tmp_path / "cases" / name).write_text(GOOD, encoding="utf-16")
    ran = forked(*args, cwd=tmp_path)
    assert ran.status == 2
    assert f"cases/{name}: not UTF-8 text, but UTF-16; save it as UTF-8" in ran.text
