"""The commands of the README and the guides, from an installed package and outside the checkout.

They install releases of torch, so they run apart, in `nox -s "integration(guides)"`.
"""

import os
import shutil
import subprocess
import venv

import pytest
from reader import Reader
from support import REPOSITORY
from torch_fixes import linked_build

# The suite is cut down to the cases that the pages name, as several commands run all of it.
CASES = (
    "mutations/annotated_row_view",
    "mutations/row_view",
    "namedtuples/as_args",
    "provenance/mm_plus_bias",
    "sources/training_mutation",
)
WITH_EXAMPLES = ("your-model", "findings", "toolchains", "watching", "profiling")
WITH_CASES = ("running", "extending", "upgrading")
NEEDS_A_GPU = ("cuda",)
AOT = "_functorch/_aot_autograd"


def copy(names, source, target):
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (source / name).is_dir() else shutil.copy)(source / name, target / name)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    names = ["conformance", "examples", "pyproject.toml", "README.md", "LICENSE", ".gitignore"]
    names += ["patches", "cases/known_defects.toml", *(f"cases/{case}.py" for case in CASES)]
    names += [f"snapshots/{case}" for case in CASES]
    names += [f"snapshots/{file.name}" for file in REPOSITORY.glob("snapshots/*.toml")]
    copy(names, REPOSITORY, folder)
    return folder


def new_environment(folder, clone):
    """Make an empty virtual environment, and return the variables of a shell in it."""
    venv.create(folder, with_pip=True)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    path = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
    return variables | {"PATH": path, "VIRTUAL_ENV": str(folder), "FXC": str(clone)}


@pytest.fixture(scope="module")
def installed(tmp_path_factory, clone):
    variables = new_environment(tmp_path_factory.mktemp("venv"), clone)
    command = ["python", "-m", "pip", "install", "--quiet", "torch==2.13.0", clone]
    subprocess.run(command, env=variables, check=True)
    return variables


def follow(page, reader):
    reader.follow(REPOSITORY / page)
    assert reader.ran and not any(reader.files.values())


def test_every_page_with_commands_is_followed():
    pages = {
        page.stem for page in REPOSITORY.glob("docs/*.md") if "```sh" in page.read_text("utf-8")
    }
    assert pages == {*WITH_EXAMPLES, *WITH_CASES, *NEEDS_A_GPU, "own-suite", "fixing-torch"}


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_a_guide_to_ones_own_code(page, installed, clone, tmp_path):
    copy(["examples"], clone, tmp_path)
    follow(f"docs/{page}.md", Reader(tmp_path, installed))


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{page}.md" for page in WITH_CASES)])
def test_a_guide_to_the_suite(page, installed, clone, tmp_path):
    copy(["examples", "cases", "snapshots"], clone, tmp_path)
    follow(page, Reader(tmp_path, installed))


def test_a_maintainer_goes_from_a_slug_to_a_verified_fix(installed, tmp_path):
    patched = [f"{AOT}/functional_utils.py", f"{AOT}/graph_capture.py"]
    build = linked_build(tmp_path / "pytorch", "2.14.0a0+git1234567", dict.fromkeys(patched, ""))
    page = tmp_path / "page.md"
    text = (REPOSITORY / "docs/fixing-torch.md").read_text(encoding="utf-8")
    page.write_text(text.replace("~/pytorch", str(build)), encoding="utf-8")
    (tmp_path / "empty").mkdir()
    files = {"diff": [build / "torch" / file for file in patched]}
    follow(page, Reader(tmp_path / "empty", installed, files))
    assert "copy-loses-metadata" in (tmp_path / "empty/fix.md").read_text(encoding="utf-8")


def test_a_team_goes_from_an_empty_folder_through_an_upgrade(clone, tmp_path):
    folder = tmp_path / "empty"
    folder.mkdir()
    variables = new_environment(tmp_path / "venv", clone)
    follow("docs/own-suite.md", Reader(folder, variables, {"python": [folder / "cases/scale.py"]}))
    assert "2.13" not in (folder / "snapshots/environments.toml").read_text(encoding="utf-8")
