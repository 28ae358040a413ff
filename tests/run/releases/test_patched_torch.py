"""A maintainer's patch: which cells it fixes, what it makes worse, and its test."""

import json
import os
import re
import runpy
import shutil
import sys
import unittest
from functools import partial
from importlib.metadata import version

import pytest
import torch_fixes as fixes
from running import forked, read_cells
from support import REPOSITORY, conformance, write

from conformance import cli
from conformance.baselines.suite import Suite
from conformance.data.options import Limits
from conformance.reproduce.script import Sighting
from conformance.reproduce.torch_test import OWNERS, write_test
from conformance.run.cell import CellRequest, current_environment
from conformance.run.isolation import run_isolated
from conformance.run.runner import Runner
from conformance.run.warm import failures_on_unrecorded, import_torch
from conformance.torch_internals.settings import global_settings

pytestmark = pytest.mark.skipif(
    not version("torch").startswith("2.13."), reason="the fixes are for 2.13"
)

COPY, SOFTMAX = "copy-loses-metadata", "softmax-rewrite-drops-metadata"
PIN = "mutations/annotated_row_view"
BUILD = "2.14.0a0+git1234567"
WHOLE_FIX = (fixes.copy_in_inference, fixes.copy_in_training)
CASE = """
    import torch
    from conformance import Case

    def model(x, weight):
        {body}
        return x * weight

    inputs = lambda: (torch.ones(3), torch.ones(3, requires_grad={training}))
    case = Case(lambda: model, inputs, pipelines=["aot_joint"], stop_after=["joint"])
"""
BODIES = {"inference": "x.add_(1)", "training": "x.add_(1)", "clean": "pass"}


def patched(patches, arguments):
    for each in patches:
        each()
    return cli.main(arguments)


def command(*arguments, cwd, patches=()):
    return forked(*arguments, cwd=cwd, main=partial(patched, patches), warmed=["aot_joint"])


def run(*arguments, cwd, patches=(), torch=None):
    if torch:
        import_torch("cpu")
        failures_on_unrecorded(torch)  # once for all forks
        patches = (*patches, fixes.calling_itself(torch))
    return command("run", "-n0", "--pipeline", "aot_joint", *arguments, cwd=cwd, patches=patches)


def said(ran):
    """The lines of the summary, which follows pytest's row of dots."""
    return [each for each in ran.text.splitlines() if each and "[100%]" not in each]


def shipped(folder, *names):
    for name in ("known_defects.toml", *names):
        write(folder / "cases" / name, (REPOSITORY / "cases" / name).read_text(encoding="utf-8"))
    return folder


def edit_entry(suite, field, value):
    file = suite / "cases/known_defects.toml"
    line = rf'(slug = "{COPY}"\n(?:.*\n)*?{field} = ).*'
    write(file, re.sub(line, rf'\1"{value}"', file.read_text(encoding="utf-8"), count=1))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = shipped(tmp_path_factory.mktemp("suite"), f"{PIN}.py")
    for name, body in BODIES.items():
        write(folder / f"cases/{name}.py", CASE.format(body=body, training=name == "training"))
    ran = run("--snapshot-update", "--json", "before.json", cwd=folder)
    assert ran.status == 0, ran.text
    return folder


@pytest.fixture
def suite(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "suite")


def test_a_defect_selects_the_cells_that_show_it(suite):
    write(suite / "cases/clean.py", CASE.format(body="raise SystemExit", training=False))
    ran = run("--defect", COPY, "--json", "run.json", cwd=suite)
    assert (ran.status, said(ran)[-1]) == (0, f"{COPY}: fixed in 0 cells, remains in 3")
    assert {case for case, _ in read_cells(suite / "run.json")} == {PIN, "inference", "training"}


def test_without_a_record_every_cell_is_searched_and_the_run_says_so(suite):
    (suite / "snapshots/defects.cpu-2.13.toml").unlink()
    ran = run("--defect", COPY, cwd=suite, patches=[fixes.copy_in_inference])
    assert ran.status == 0 and "the known defects of 4 cells are not recorded" in ran.text
    assert said(ran)[-2:] == [
        "cannot tell: inference [aot_joint]",
        f"{COPY}: fixed in 1 cells, remains in 1",
    ]


def test_half_a_fix_is_counted_in_a_run_and_in_a_diff(suite):
    ran = run("--json", "after.json", cwd=suite, patches=[fixes.copy_in_inference])
    tally = "fixed in 2 cells, remains in 1"
    assert (ran.status, said(ran)[0]) == (1, f"{COPY}: {tally}: training [aot_joint]")
    assert "vanished" not in ran.text
    diff = command("diff", "before.json", "after.json", "--json", "diff.json", cwd=suite)
    assert "Partial fixes" in said(diff) and "Fixes" not in said(diff) and tally in diff.text
    (fix,) = json.loads((suite / "diff.json").read_text())["fixes"]
    assert fix["remains_in"] == ["training [aot_joint]"]


def test_the_whole_fix_passes_when_its_defect_is_asked_for(suite):
    ran = run("--defect", COPY, cwd=suite, patches=WHOLE_FIX)
    assert (ran.status, said(ran)[-1]) == (0, f"{COPY}: fixed in 3 cells, remains in 0")


def test_what_remains_fails_a_strict_run(suite):
    ran = run("--defect", COPY, "--strict", cwd=suite, patches=[fixes.copy_in_inference])
    assert (ran.status, said(ran)[-1]) == (1, f"{COPY}: fixed in 2 cells, remains in 1")


def test_a_fault_that_gives_way_to_another_is_not_fixed(suite):
    def wrongly():
        def mend(graph):
            for node in graph.nodes:
                if "copy_" in node.name:
                    node.meta["custom"] = {"pp_stage": 7}

        fixes.after("propagate_input_mutation_stacktraces", mend)

    ran = run("--defect", COPY, cwd=suite, patches=[fixes.copy_in_inference, wrongly])
    assert (ran.status, said(ran)[-1]) == (1, f"{COPY}: fixed in 0 cells, remains in 1")


def test_a_source_build_says_its_fix_first(suite):
    ran = run("--allow-drift", cwd=suite, patches=WHOLE_FIX, torch=BUILD)
    assert ran.status == 0 and said(ran)[0].startswith(f"{COPY}: fixed in 3 cells, remains in 0")


def test_a_regression_inside_a_known_defect_is_said_first_and_fails(suite):
    edit_entry(suite, "case", "training")  # for a release that has only half of the defect
    assert run("--snapshot-update", cwd=suite, patches=[fixes.copy_in_inference]).status == 0
    ran = run("--allow-drift", "-k", "inference or training", cwd=suite, torch=BUILD)
    first = f"Regression inside the known defect {COPY}: inference [aot_joint]"
    assert (ran.status, said(ran)[0]) == (1, first)


def test_unchanged_code_passes_as_a_build_of_the_next_release(suite):
    """The next release has the fix, and its own snapshots."""
    edit_entry(suite, "torch", ">=2.9,<2.14")
    next_release = [*WHOLE_FIX, fixes.calling_itself("2.14.0")]
    assert run("--snapshot-update", cwd=suite, patches=next_release).status == 0
    listing = suite / "snapshots/environments.toml"  # a run of one pipeline lists no release
    listing.write_text(listing.read_text().replace('["2.13.0"]', '["2.13.0", "2.14.0"]'))
    unchanged, fixed = (run(cwd=suite, patches=each, torch=BUILD) for each in ((), WHOLE_FIX))
    assert (unchanged.status, fixed.status) == (0, 0), unchanged.text + fixed.text
    assert "fixed in" not in unchanged.text and "cpu-2.13 or cpu-2.14" in unchanged.text
    assert run(cwd=suite, torch="2.15.0.dev20260101").status == 1


def test_a_build_on_pythonpath_is_named_and_compared_with_the_release(suite, tmp_path):
    build = fixes.linked_build(tmp_path / "my torch", BUILD, fixes.COPY_IN_INFERENCE)
    paths = os.pathsep.join([str(build), os.environ.get("PYTHONPATH", "")])
    arguments = ["2.13.0", sys.executable, "--defect", COPY, "--pipeline", "aot_joint", "-n0"]
    ran = conformance("compare", *arguments, "--json", "diff.json", cwd=suite, PYTHONPATH=paths)
    assert ran.stdout.endswith(f"{COPY}: fixed in 2 cells, remains in 1\n"), ran.stderr
    assert f"to torch {BUILD} at {fixes.COMMIT[:12]}" in ran.stdout
    diff = json.loads((suite / "diff.json").read_text())
    assert diff["old"]["torch"] == version("torch")
    assert (diff["new"]["torch"], diff["new"]["commit"]) == (BUILD, fixes.COMMIT)


def test_a_checkout_that_is_not_built_is_refused(suite):
    write(suite / "pytorch/torch/__init__.py", "")
    ran = command("compare", "2.13.0", "pytorch", cwd=suite)
    assert ran.status == 2 and "is not built" in ran.text


def _outcome_of_test(file, patches):
    """Run a written test, and return its failures and whether torch's settings are as before."""
    for each in patches:
        each()
    tests = unittest.defaultTestLoader.loadTestsFromTestCase(
        runpy.run_path(str(file))["TestNodeMetadata"]
    )
    before, result = global_settings(), unittest.TestResult()
    tests.run(result)
    assert not result.errors, result.errors
    return [text for _, text in result.failures], global_settings() == before


def outcome_of_test(file, *patches):
    ran = run_isolated(partial(_outcome_of_test, file, patches), Limits())
    assert ran.value, ran.output
    return ran.value


def test_the_command_writes_a_test_that_the_fix_makes_pass(suite):
    write(suite / "test_copy.py", edited := f"{OWNERS}# Fails on torch 2.13, cpu: my own words")
    ran = command("reproduce", "--defect", COPY, "--test", "test_copy.py", cwd=suite)
    assert (suite / "test_copy.py.bak").read_text() == edited
    assert ran.status == 0 and "checked: test_copy.py fails in its" in ran.text, ran.text
    failures, _ = outcome_of_test(suite / "test_copy.py")
    for key in ("custom", "source_fn_stack", "from_node"):
        assert any(f"the {key} of copy_" in each for each in failures)
    assert outcome_of_test(suite / "test_copy.py", fixes.copy_in_inference)[0] == []


@pytest.fixture(scope="module")
def softmax(tmp_path_factory):
    folder = shipped(tmp_path_factory.mktemp("softmax"), "inductor/scaled_softmax.py")
    file = folder / "cases/inductor/scaled_softmax.py"
    fields = 'stop_after=["post_grad"], config={"dynamo.verbose": True}, expect='
    file.write_text(file.read_text().replace("expect=", fields))
    return folder


def test_the_fix_of_a_rewrite_is_seen(softmax):
    arguments = ("run", "-n0", "--defect", SOFTMAX, "--pipeline", "inductor")
    ran = command(*arguments, cwd=softmax, patches=[fixes.softmax_rewrite])
    assert (ran.status, said(ran)[-1]) == (0, f"{SOFTMAX}: fixed in 1 cells, remains in 0")


def test_a_written_test_asserts_every_node_and_restores_what_it_sets(softmax):
    file, environment = softmax / "cases/inductor/scaled_softmax.py", current_environment("cpu")
    request = CellRequest("case", "inductor", environment, Suite(softmax / "cases").defects())
    cell = Runner("cpu", Limits()).run(file, request)
    found = [each for each in cell.findings if each.known == SOFTMAX]
    assert len({each.node for each in found}) > 1 and len({each.check for each in found}) > 1
    written = write_test(Sighting(file, cell, found[0], environment))
    test = write(softmax / "test_softmax.py", written.text)
    failures, is_restored = outcome_of_test(test)
    assert (len(failures), is_restored) == (len(found), True)
    assert outcome_of_test(test, fixes.softmax_rewrite) == ([], True)
