"""A first run on a machine with a CUDA build of torch says what that machine lacks."""

from running import case_text, read_cells
from support import conformance, write


def test_a_missing_driver_is_named(tmp_path):
    write(tmp_path / "cases/a.py", case_text())
    ran = conformance(
        "run", "--device=cuda", cwd=tmp_path, LD_PRELOAD="", LD_LIBRARY_PATH="", PYTHONPATH=""
    )
    assert ran.returncode == 2
    assert "the driver is at fault: Found no NVIDIA driver" in ran.stderr


def test_a_missing_c_compiler_is_an_error_and_a_missing_toolkit_is_unsupported(tmp_path):
    pipelines = 'pipelines=["dynamo", "inductor", "aot_inductor"]'
    write(tmp_path / "cases/a.py", case_text(fields=pipelines))
    missing = {"CC": "no-such-compiler", "CUDA_HOME": str(tmp_path / "no-toolkit")}
    conformance("run", "--device=cuda", "-n0", "--json=run.json", cwd=tmp_path, **missing)
    cells = {pipeline: cell for (_, pipeline), cell in read_cells(tmp_path / "run.json").items()}
    statuses = {pipeline: cell["status"] for pipeline, cell in cells.items()}
    assert statuses == {"dynamo": "passed", "inductor": "error", "aot_inductor": "unsupported"}
    assert "Triton needs a C compiler" in cells["inductor"]["reason"]
    assert "needs the CUDA toolkit" in cells["aot_inductor"]["reason"]
