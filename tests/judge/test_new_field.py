"""A field is one file: with that alone, it shows everywhere."""

import shutil
import subprocess
import sys

from support import REPOSITORY, conformance, write

CASE = """
    import torch
    from conformance import Case

    def misstate(module):
        (node,) = module.graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default)
        node.meta["shard_dim"] = 7

    class Sine(torch.nn.Module):
        def forward(self, x):
            return x.sin()

    case = Case(Sine, lambda: (torch.randn(3),), pipelines=["export_nonstrict"],
                passes={"captured": [misstate]}, stop_after=["captured"])
"""


def test_it_shows_in_findings_culprits_snapshots_reproducers_and_the_reference(tmp_path):
    for folder in ("conformance", "tools", "docs"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder)
    field = REPOSITORY / "examples/plugin/conformance_example/shard_dim.py"
    shutil.copy(field, tmp_path / "conformance/judge/fields")
    write(tmp_path / "cases/known_defects.toml", "format = 2")
    write(tmp_path / "cases/a.py", CASE)
    here = {"cwd": tmp_path, "PYTHONPATH": str(tmp_path)}

    ran = conformance("run", "-n0", "--json", "run.json", **here)
    assert "shard_dim wrong at pass:misstate" in ran.stdout, ran.stdout + ran.stderr
    assert "culprit:  misstate (cases/a.py" in ran.stdout
    assert "shard_dim 7  !! rejected by shard_dim" in (tmp_path / "run.json").read_text()

    ran = conformance("reproduce", "cases/a.py", "--pipeline", "export_nonstrict", **here)
    assert ran.returncode == 0 and "the shard_dim of" in ran.stdout, ran.stderr

    subprocess.run([sys.executable, "-m", "tools.docs.reference"], cwd=tmp_path, check=True)
    assert "| `shard_dim` |" in (tmp_path / "docs/generated/fields.md").read_text()
