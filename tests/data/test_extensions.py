"""The example package's pipeline, rule and backend, found through real entry points."""

import json

import pytest
from installing import install
from support import REPOSITORY, conformance, write

MODEL = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        twice = x.sin() + x.sin()
        return twice.double()

def make():
    return Model(), (torch.randn(3),)
"""


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extended")
    site = install(REPOSITORY / "examples" / "plugin", folder / "site")
    write(folder / "model.py", MODEL)
    ran = conformance(
        *("audit", "model.py:make", "--pipeline", "deduplicated", "--json", "report.json"),
        *("--backend", "hasty"),
        cwd=folder,
        PYTHONPATH=str(site),
    )
    assert ran.returncode == 1, ran.stdout + ran.stderr
    report = json.loads((folder / "report.json").read_text())
    return {cell["pipeline"]: cell for cell in report["cells"]}


def facts(cell):
    return [(each["check"], each["stage"], each["source"]) for each in cell["findings"]]


def test_an_added_pipeline_has_its_own_stages(cells):
    tied = {each["stage"]: each["tied"] for each in cells["deduplicated"]["coverage"]}
    assert tied == {"traced": 4, "deduplicated": 3}


def test_an_added_rule_is_blamed_once(cells):
    assert facts(cells["deduplicated"]) == [("no_float64", "traced", "return twice.double()")]


def test_a_backends_graph_and_results_are_checked(cells):
    assert facts(cells["backend-hasty"]) == [
        ("no_float64", "captured", "return twice.double()"),
        ("outputs", "compiled", None),
    ]


@pytest.mark.parametrize("group", ["conformance.pipelines", "conformance.rules"])
def test_an_extension_that_fails_to_import_is_an_error(group, tmp_path):
    write(tmp_path / "broken.py", "import what_is_not_installed")
    write(tmp_path / "broken-1.dist-info" / "METADATA", "Name: broken\nVersion: 1\n")
    write(tmp_path / "broken-1.dist-info" / "entry_points.txt", f"[{group}]\nmine = broken:IT\n")
    write(tmp_path / "model.py", MODEL)
    pipeline = "mine" if group.endswith("pipelines") else "eager"
    ran = conformance("audit", "model.py:make", "--pipeline", pipeline, cwd=tmp_path)
    assert ran.returncode == 2
    assert f"'mine' in {group} (broken:IT) failed to import: ModuleNotFoundError" in ran.stderr
    assert "Traceback" not in ran.stderr
