"""A user's whole way: audit, show, reproduce, accept, and an audit that a new fault turns red."""

import shutil

from running import forked
from support import write

MODEL = """
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.both = torch.nn.Linear(4, 8)

        def forward(self, x):
            gate, value = self.both(x).chunk(2, -1)
            return gate.tanh() * value

    def example():
        return Net(), (torch.randn(2, 4),)
"""
PASSES = """
    def tidy(module):
        for node in module.graph.nodes:
            if node.name == "tanh":
                for field in {fields}:
                    del node.meta[field]
            node.meta["tidied"] = True
"""


def test_from_a_finding_to_a_green_audit_and_back(tmp_path):
    project = write(tmp_path / "project" / "model.py", MODEL).parent
    write(project / "passes.py", PASSES.format(fields=["stack_trace"]))
    known = write(project / "known.toml", "# Ours alone.\ninherit = false\n")

    def run(command, *options, within=""):
        words = (
            f"{within}model.py:example",
            "--pipeline=export_strict",
            f"--known={within}known.toml",
        )
        words += (f"--pass=captured={within}passes.py:tidy", *options)
        cwd = tmp_path if within else project
        return forked(command, *words, cwd=cwd, warmed=("export_strict",))

    assert run("audit").status == 1

    shown = run("show")
    assert shown.status == 1
    number = shown.text.partition(". stack_trace is lost on 1 node, from model.py:10")[0][-1]
    shown = run("show", "--finding", number)
    for part in (
        "culprit:  tidy (passes.py:5)",
        "its code: del node.meta[field]",
        "eager      return gate.tanh() * value  (model.py:10)",
        "origin: it runs the op that eager ran at this point",
        "pass:tidy  tanh = aten.tanh.default",
        "stack_trace: nothing  <- at fault",
        "torch promises it in the docstring of `Node.stack_trace`",
    ):
        assert part in shown.text
    assert "value_meta" not in shown.text

    reproduced = run("reproduce", "--finding", number, "-o", "bug.py")
    assert reproduced.status == 0, reproduced.text
    assert "culprit:  tidy" in (project / "bug.py").read_text()

    assert run("audit", "--accept").status == 0
    assert known.read_text().startswith("# Ours alone.\ninherit = false\n")

    project = shutil.move(project, tmp_path / "moved")
    write(project / "passes.py", "# Lines shift.\n" + (project / "passes.py").read_text())
    green = run("audit", within="moved/")
    assert green.status == 0 and "no longer" not in green.text

    write(project / "passes.py", PASSES.format(fields=["source_fn_stack"]))
    red = run("audit")
    assert red.status == 1 and "source_fn missing at pass:tidy" in red.text
    assert "the entry tidy-stack-trace-missing of known.toml no longer matches" in red.text
