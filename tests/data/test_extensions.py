"""The example package's pipeline, field, rule and backend, found through real entry points."""

import json
import os

import pytest
from installing import install
from support import REPOSITORY, conformance, write

from conformance import InputError
from conformance.judge import fields

MODEL = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        twice = x.sin() + x.sin()
        return twice.double()

def shard(module, dim=0):
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.add.Tensor):
        node.meta["shard_dim"] = dim
        node.meta["devices"] = {"mesh": [0, 1]}

def shard_wrongly(module):
    shard(module, dim=7)

def make():
    return Model(), (torch.randn(3),)
"""
OWN = """
from conformance.extending import CORRECT, Field, Program, Rule

def judge(subject):
    assert isinstance(subject.node.id, int)
    return CORRECT if subject.node.meta.get("devices") == {"mesh": [0, 1]} else None

RULE = Rule(judge)
FIELD = Field(keys=("id",), authority="ours", show=lambda node: "", judge=lambda subject: None)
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
        PYTHONPATH=os.pathsep.join([str(site), str(REPOSITORY)]),
    )
    assert ran.returncode == 1, ran.stdout + ran.stderr
    report = json.loads((folder / "report.json").read_text())
    return {cell["pipeline"]: cell for cell in report["cells"]}


def facts(cell):
    return [(finding["check"], finding["stage"], finding["source"]) for finding in cell["findings"]]


def test_an_added_pipeline_has_its_own_stages(cells):
    tied = {coverage["stage"]: coverage["tied"] for coverage in cells["deduplicated"]["coverage"]}
    assert tied == {"traced": 4, "deduplicated": 3}


def test_an_added_rule_is_blamed_once(cells):
    assert facts(cells["deduplicated"]) == [("no_float64", "traced", "return twice.double()")]


def test_a_backends_graph_and_results_are_checked(cells):
    assert facts(cells["backend-hasty"]) == [
        ("no_float64", "captured", "return twice.double()"),
        ("outputs", "compiled", None),
    ]


def audit_sharded(folder, name, *arguments):
    site = install(REPOSITORY / "examples" / "plugin", folder / "site")
    write(folder / "model.py", MODEL)
    ran = conformance(
        *("audit", "model.py:make", "--pipeline", "export_nonstrict", "--inference"),
        *("--pass", f"captured=model.py:{name}", "--json", "report.json", *arguments),
        cwd=folder,
        PYTHONPATH=os.pathsep.join([str(site), str(REPOSITORY)]),
    )
    cells = json.loads((folder / "report.json").read_text())["cells"]
    return ran, [finding for cell in cells for finding in cell["findings"]]


def test_an_added_field_judges_its_own_key_and_names_the_culprit(tmp_path):
    ran, (finding,) = audit_sharded(tmp_path, "shard_wrongly", "--only", "shard_dim")
    assert ran.returncode == 1, ran.stdout + ran.stderr
    assert (finding["check"], finding["expected"], finding["actual"]) == ("shard_dim", [0], 7)
    assert finding["culprit"]["file"].endswith("model.py")


def test_a_rule_reads_any_key_and_may_share_a_module_with_a_field_and_with_torch(tmp_path):
    write(tmp_path / "own.py", OWN)
    write(tmp_path / "own-1.dist-info" / "METADATA", "Name: own\nVersion: 1\n")
    entry_points = "[conformance.rules]\nmesh = own:RULE\n[conformance.fields]\nid = own:FIELD\n"
    write(tmp_path / "own-1.dist-info" / "entry_points.txt", entry_points)
    ran, findings = audit_sharded(tmp_path, "shard", "--only", "shard_dim,mesh")
    assert ran.returncode == 0 and not findings, ran.stdout + ran.stderr


@pytest.mark.parametrize(
    "group", ["conformance.pipelines", "conformance.fields", "conformance.rules"]
)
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


def test_an_added_field_cannot_take_the_name_of_another_check(monkeypatch):
    monkeypatch.setattr(fields, "extension_names", lambda group: ["stack_trace"])
    with pytest.raises(InputError, match=r"'stack_trace' .*: another check has this name"):
        fields.added_fields.__wrapped__()
