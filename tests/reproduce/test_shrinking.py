"""`reproduce` on a model: what it keeps, what it cuts, and what it says where it cannot."""

import sys

import pytest
from running import forked
from support import write

from conformance.baselines.accepted import defects_with

MODEL = """
    import torch
    from sizes import WIDTH

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.norm = torch.nn.Linear(WIDTH, 2 * WIDTH), torch.nn.LayerNorm(WIDTH)

        def forward(self, x):
            gate, value = self.up(self.norm(x)).chunk(2, -1)
            with torch.fx.traceback.annotate({"part": "gate"}):
                gate = gate.tanh()
            return x + gate * value

    def example():
        return torch.nn.Sequential(*(Block() for _ in range(4))), (torch.randn(2, WIDTH),)

    def branching():
        def model(x):
            return torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,))
        return model, (torch.ones(WIDTH),)

    if __name__ == "__main__":
        raise SystemExit("not part of any script")
"""
PASSES = """
    import sizes
    import torch

    def forget(module):
        for node in module.graph.nodes:
            if node.target == "tanh":
                node.meta[sizes.FIELD] = {}

    def pointless(module):
        next(iter(module.graph.nodes)).meta["seen"] = True

    def mark(module):
        for node in module.graph.nodes:
            node.meta["it's mine"] = True

    def lower(model, args):
        from conformance import Stage

        with torch.fx.traceback.preserve_node_meta():
            program = torch.export.export(model, args)
        yield "exported", program
        for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor):
            node.meta[sizes.FIELD] = {}
        yield Stage("it's tidied", program, exact=False)
"""


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "my project" / "sizes.py", 'WIDTH = 4\nFIELD = "custom"\n')
    write(tmp_path / "my project" / "passes.py", PASSES)
    return write(tmp_path / "my project" / "model.py", MODEL).parent


def reproduce(project, target, pipeline, *options):
    words = ("reproduce", f"model.py:{target}", "--pipeline", pipeline, "-o", "bug.py", *options)
    return forked(*words, cwd=project, warmed=(pipeline,))


def test_a_fault_of_a_pass_keeps_its_call_its_annotation_and_that_pass(project):
    passes = ("--pass=captured=passes.py:pointless", "--pass=captured=passes.py:forget")
    ran = reproduce(project, "example", "dynamo", *passes, "--case", "cases/bug.py")
    assert ran.status == 0 and "cut 24 torch calls down to 1" in ran.text, ran.text
    script = (project / "bug.py").read_text()
    assert "annotate({'part': 'gate'})" in script and ".tanh()" in script
    assert "culprit:  forget (passes.py:" in script
    assert not any(word in script for word in ("Block", "pointless", "label", "import sizes"))
    case = forked("show", "cases/bug.py", cwd=project)
    assert case.status == 1 and "annotations missing at pass:forget" in case.text


def test_a_flow_is_in_the_script_and_a_modules_label_becomes_an_annotation(project):
    options = ("--flow", "passes.py:lower", "--stop-after", "it's tidied")
    ran = reproduce(project, "example", "flow-lower", *options)
    assert ran.status == 0 and "annotations missing at it's tidied" in ran.text, ran.text
    script = (project / "bug.py").read_text()
    assert "def lower(" in script and "annotate({'module': " in script
    assert "conformance" not in script and "Block" not in script


def test_a_known_defect_gets_a_report_with_the_releases_that_were_seen(project):
    options = ("--report", "bug.md", "--release", sys.executable)
    options += ("--defect", "load-forgets-storage-offset")
    ran = reproduce(project, "example", "export_strict", *options)
    assert ran.status == 0 and "[load-forgets-storage-offset]" in ran.text, ran.text
    script, report = ((project / name).read_text() for name in ("bug.py", "bug.md"))
    assert script.count("\n") <= 80 and ".chunk(2, -1)" in script and script in report
    (defect,) = (
        entry for entry in defects_with(None) if entry.slug == "load-forgets-storage-offset"
    )
    assert f"`{defect.case}` shows this defect on " in report
    assert report.count("The script fails on torch") == 2


def test_a_known_defect_that_loses_the_users_annotation_is_reproduced(project):
    text = """
        import torch

        def example():
            def model(x, cache):
                with torch.fx.traceback.annotate({"part": "cache"}):
                    cache[0].add_(x.sin())
                return x.cos()
            return model, (torch.ones(3), torch.ones(2, 3))
    """
    write(project / "model.py", text)
    options = ("--only=annotations", "--report=bug.md", "--test=test_bug.py")
    ran = reproduce(project, "example", "aot_joint", *options)
    assert ran.status == 0 and "> 1. annotations missing" in ran.text, ran.text
    assert "checked: test_bug.py fails in its" in ran.text
    report = (project / "bug.md").read_text()
    assert "shows this defect on " in report and "Workaround: Return the new value" in report
    assert "## Harm" in report and "`readers/budget_batch_norm` shows" in report


def test_the_loss_of_a_key_that_only_names_is_reproduced(project):
    options = ("--pass=captured=passes.py:mark", "--only=it's mine")
    ran = reproduce(project, "example", "export_strict", *options)
    assert ran.status == 0, ran.text
    assert """assert "it's mine" in node.meta""" in (project / "bug.py").read_text()


def test_what_a_line_of_calls_cannot_show_keeps_the_models_own_code(project):
    ran = reproduce(project, "branching", "export_nonstrict", "--strict")
    assert ran.status == 0 and "do not show the finding without its own code" in ran.text, ran.text
    script = (project / "bug.py").read_text()
    assert "torch.cond" in script and "WIDTH = 4" in script
    assert "Block" not in script and "not part of any script" not in script


def test_a_script_that_needs_more_than_torch_is_not_called_done(project):
    text = (project / "model.py").read_text()
    write(
        project / "model.py", "import numpy\n" + text.replace("ones(WIDTH)", "ones(numpy.int64(4))")
    )
    ran = reproduce(project, "branching", "export_nonstrict")
    assert ran.status == 1 and "not shrunk" in ran.text and "needs numpy" in ran.text, ran.text
    assert "import numpy" in (project / "bug.py").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["model.py:example", "--pipeline=dynamo"], "has no finding"),
        (
            ["model.py:example", "--pipeline=export_strict", "--finding=9"],
            "causes of this audit end",
        ),
        (["model.py:example", "--pipeline=eager"], "no script can be written for the pipeline"),
        (["model.py:example", "--case=model.py"], "model.py exists and is not a shrunk case"),
        (["mutations/direct", "--pipeline=dynamo", "--dynamic"], "--dynamic is for a model"),
        (["mutations/direct"], "--pipeline"),
    ],
)
def test_bad_input_is_refused(project, words, message):
    ran = forked("reproduce", *words, "-o", "bug.py", cwd=project)
    assert ran.status == 2 and message in ran.text, ran.text
    assert not (project / "bug.py").exists()
