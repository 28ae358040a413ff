"""`--known` and `--accept`, and the command that an audit gives to run a cell again."""

import json
import shlex

import pytest
from running import forked
from support import write

MODEL = """
    import torch

    def example():
        return torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Tanh()), (torch.randn(2, 3),)

    def drop(module):
        for node in module.graph.nodes:
            node.meta.pop("nn_module_stack", None)
"""


@pytest.fixture
def project(tmp_path):
    return write(tmp_path / "my project" / "model.py", MODEL).parent


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--accept"], "name it with --known"),
        (["--known", "known.toml"], "known.toml: no such file"),
        (["--known", "known.toml", "--accept", "--strict"], "inherit = false"),
        (["--known", "model.py", "--accept"], "model.py: "),
        (["--pass", "model.py:drop"], "write STAGE=FILE.py:FUNCTION"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(project, options, message):
    before = {file: file.read_bytes() for file in project.iterdir()}
    ran = forked("audit", "model.py:example", *options, cwd=project)
    assert ran.status == 2 and message in ran.text
    assert {file: file.read_bytes() for file in project.iterdir()} == before


def test_each_cell_has_a_command_that_runs_it_alone(project):
    def cells(*words):
        ran = forked(*words, "--json", "report.json", cwd=project.parent)
        assert ran.status in (0, 1), ran.text
        return json.loads((project.parent / "report.json").read_text())["cells"]

    options = ["--pipeline=eager", "--pipeline=dynamo", "--backend=eager", "--inference"]
    options += ["--pass", "captured=my project/model.py:drop", "--tolerance", "0.1", "1e-3"]
    whole = cells("audit", "my project/model.py:example", *options)
    assert [cell["status"] for cell in whole] == ["passed", "failed", "failed"]
    for cell in whole:
        assert "--inference --tolerance 0.1 1e-3" in cell["rerun"]
        (alone,) = cells(*shlex.split(cell["rerun"])[1:])
        assert (alone["pipeline"], alone["findings"]) == (cell["pipeline"], cell["findings"])
