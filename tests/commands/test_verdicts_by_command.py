"""Each row of the table of verdicts, through the command line and on real defects of torch's."""

import json

import pytest
from running import forked
from support import conformance, write

MODELS = """
    import torch
    from torch import nn
    from torch.fx.traceback import annotate

    aten = torch.ops.aten

    class Normalises(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(4)

        def forward(self, x):
            return self.norm(x) / 4

    class Annotated(Normalises):
        def forward(self, x):
            with annotate({"pp_stage": 1}):
                return super().forward(x)

    class Doubles(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Buffer(torch.ones(4))

        def forward(self, x):
            scale = self.scale * 2
            self.scale.copy_(scale)
            return x * scale

    def inputs():
        return (torch.randn(3, 4, requires_grad=True),)

    def plain():
        return Normalises(), inputs()

    def annotated():
        return Annotated(), inputs()

    def doubles():
        return Doubles(), inputs()

    def by_pattern(module):
        pattern, replacement = lambda x: aten.div.Tensor(x, 4), lambda x: aten.mul.Tensor(x, 0.25)
        torch.fx.replace_pattern(module, pattern, replacement)

    def forget(module):
        for node in module.graph.find_nodes(op="call_function", target=aten.div.Tensor):
            del node.meta["stack_trace"]

    def mark(module):
        for node in module.graph.nodes:
            node.meta["precision"] = "int8"
"""
JOINT = ("--pipeline", "aot_joint")
EXPORT = ("--pipeline", "export_strict", "--stop-after", "captured")
OF_EXPORT = 'pipelines=["export_strict"], stop_after=["captured"], passes={"captured": [%s]}'


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "models.py", MODELS)
    return tmp_path


def verdict(project, *arguments):
    """The exit status, and why each finding that fails is not excused by its known cause."""
    ran = forked(*arguments, "--json", "report.json", cwd=project)
    cells = json.loads((project / "report.json").read_text())["cells"]
    failing = [finding for cell in cells for finding in cell["findings"] if not finding["known"]]
    return ran.status, {finding["unexcused"] for finding in failing}


def run(project, model, fields):
    case = f"    from conformance import Case\n    case = Case({model}, inputs, {fields})\n"
    write(project / "cases/mine.py", MODELS + case)
    return verdict(project, "run", "-n0", "--no-snapshots")


def audit(project, model, *options):
    return verdict(project, "audit", f"models.py:{model}", *options)


def test_what_no_entry_explains_fails(project):
    assert run(project, "Normalises", OF_EXPORT % "forget") == (1, {None})
    assert audit(project, "plain", *EXPORT, "--pass", "captured=models.py:forget") == (1, {None})


def test_wrong_numbers_fail_although_their_cause_is_known(project):
    assert run(project, "Doubles", 'pipelines=["aot_joint"]') == (1, {"numbers"})
    assert audit(project, "doubles", *JOINT) == (1, {"numbers"})


def test_the_users_pass_fails_whatever_helper_of_torchs_it_calls(project):
    status, reasons = run(project, "Normalises", OF_EXPORT % "by_pattern")
    assert status == 1 and "pass" in reasons
    status, reasons = audit(project, "plain", *EXPORT, "--pass", "captured=models.py:by_pattern")
    assert status == 1 and "pass" in reasons


def test_a_lost_annotation_is_known_in_a_suite_and_fails_an_audit_until_it_is_accepted(project):
    assert run(project, "Annotated", 'pipelines=["aot_joint"]') == (0, set())
    assert audit(project, "annotated", *JOINT) == (1, {"annotation"})
    known = ("--known", "known.toml")
    assert audit(project, "annotated", *JOINT, *known, "--accept") == (0, set())
    assert audit(project, "annotated", *JOINT, *known) == (0, set())


def test_any_other_known_defect_is_green_unless_its_field_is_named(project):
    assert audit(project, "plain", *JOINT) == (0, set())
    assert audit(project, "plain", *JOINT, "--only", "custom,nn_module_stack") == (1, {"only"})


def test_a_field_that_is_not_named_does_not_decide(project):
    lossy = (*EXPORT, "--pass", "captured=models.py:forget")
    assert audit(project, "annotated", *lossy, "--only", "pp_stage") == (0, set())
    assert audit(project, "annotated", *lossy, "--only", "stack_trace") == (1, {None})


def test_the_users_own_key_fails_only_if_it_is_named(project):
    marked = ("--pipeline", "export_strict", "--pass", "captured=models.py:mark")
    ran = forked("audit", "models.py:plain", *marked, cwd=project)
    assert ran.status == 0 and "'precision'" in ran.text
    assert audit(project, "plain", *marked, "--only", "precision") == (1, {None})


@pytest.mark.parametrize(
    ("name", "message"), [("stack_traces", "stack_trace"), ("original_aten", "there was no node")]
)
def test_a_name_that_selects_nothing_is_not_green(project, name, message):
    ran = forked("audit", "models.py:plain", "--pipeline", "dynamo", "--only", name, cwd=project)
    assert ran.status == 2 and message in ran.text


@pytest.mark.parametrize(
    ("model", "options", "status"),
    [("plain", [], 0), ("annotated", [], 1), ("plain", ["--only", "stack_trace"], 1)],
)
def test_a_watch_has_an_audits_verdict(project, model, options, status):
    program = f"""
        import models, torch
        model, args = models.{model}()
        torch.compile(model)(*args)
    """
    ran = conformance("watch", *options, write(project / "train.py", program), cwd=project)
    assert ran.returncode == status, ran.stderr
