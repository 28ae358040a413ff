"""The package as others get it: from a wheel or a git URL, far from any checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from installing import install, uv
from support import REPOSITORY, conformance, write

SOURCES = ("conformance", "cases", "patches", "snapshots", "pyproject.toml", "README.md", "LICENSE")


def contents(folder):
    """Python's own bytecode for the package is the one thing that may appear."""
    return {
        path.relative_to(folder): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and ("__pycache__" not in path.parts or "shipped" in path.parts)
    }


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in (*SOURCES, ".gitignore"):
        copy = shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy
        copy(REPOSITORY / name, folder / name)
    for cache in list(folder.rglob("__pycache__")):
        shutil.rmtree(cache)
    return folder


@pytest.fixture(scope="module")
def site(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    uv("build", "--wheel", "--out-dir", folder, source)
    return install(next(folder.glob("*.whl")), folder / "site")


def test_the_wheel_holds_the_whole_suite(site, source):
    for name in ("cases", "patches", "snapshots"):
        assert contents(site / "conformance" / "shipped" / name) == contents(source / name)


def test_a_git_url_installs_what_the_wheel_does(site, source, tmp_path):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Everything"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    from_git = install(f"git+{source.as_uri()}", tmp_path)
    assert contents(from_git / "conformance") == contents(site / "conformance")


def test_the_shipped_suite_runs_with_its_snapshots_and_writes_nothing(site, tmp_path):
    copy = shutil.copytree(site, tmp_path / "site-packages")
    for snapshot in copy.glob("conformance/shipped/snapshots/mutations/direct/dynamo*.txt"):
        snapshot.write_text("what the graph is not\n")
    before = contents(copy)
    elsewhere = write(tmp_path / "elsewhere" / "notes.txt", "").parent
    selection = ("-k", "mutations/direct", "--pipeline", "eager", "--pipeline", "dynamo", "-n", 0)
    ran = conformance("run", *selection, "--json", "r.json", cwd=elsewhere, PYTHONPATH=str(copy))
    assert ran.returncode in (0, 1), ran.stdout + ran.stderr
    # A difference is drift on a torch that has no snapshots of its own.
    differences = {
        cell["pipeline"]: [(f["check"], f["kind"]) for f in cell["findings"] + cell["drift"]]
        for cell in json.loads((elsewhere / "r.json").read_text())["cells"]
        if cell["case"] == "mutations/direct"
    }
    assert differences == {"eager": [], "dynamo": [("snapshot", "changed")]}
    assert contents(copy) == before


def test_an_unrelated_pytest_run_never_loads_the_package(site, tmp_path):
    test = """
        import sys

        def test_alone():
            assert not {"conformance", "torch"} & set(sys.modules)
    """
    write(tmp_path / "test_other.py", test)
    write(tmp_path / "pytest.ini", "[pytest]")  # or it takes the settings of a project above TMPDIR
    write(tmp_path / "cases" / "data.py", "raise SystemExit('collected')")
    ran = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert ran.returncode == 0 and "1 passed" in ran.stdout, ran.stdout
