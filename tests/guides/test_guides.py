"""Every command of the manual, from an installed package and outside the checkout.

`manual.NOT_RUN` lists the exceptions. Two older releases of torch get installed, so these tests
run apart, in `nox -s "integration(guides)"`.
"""

import os
import shutil
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest
from manual import PAGES, blocks, commands
from reader import Reader, is_shown_as
from support import REPOSITORY
from torch_fixes import linked_build

# The suite is cut down to the cases that the pages need, as several commands run all of it.
CASES = ("mutations/annotated_row_view", "mutations/row_view", "sources/training_mutation")
OWN_SUITE = REPOSITORY / "docs/own-suite.md"


def copy(names, source, target):
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (source / name).is_dir() else shutil.copy)(source / name, target / name)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    names = ["conformance", "docs", "examples", "patches", "tools", "noxfile.py", "pyproject.toml"]
    names += ["README.md", "LICENSE", ".gitignore", "cases/known_defects.toml"]
    names += [name for case in CASES for name in (f"cases/{case}.py", f"snapshots/{case}")]
    names += [f"snapshots/{file.name}" for file in REPOSITORY.glob("snapshots/*.toml")]
    copy(names, REPOSITORY, folder)
    return folder


@pytest.fixture(scope="module")
def variables(tmp_path_factory, clone):
    """Install the clone in a new environment, which borrows our torch. Return its variables."""
    folder = tmp_path_factory.mktemp("venv")
    venv.create(folder, with_pip=True)
    [site_packages] = folder.glob("lib/*/site-packages")
    libraries = Path(find_spec("torch").origin).parents[1]
    (site_packages / "borrowed.pth").write_text(f"{libraries}\n", encoding="utf-8")
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "VIRTUAL_ENV": str(folder),
        "FXC": str(clone),
        "NOX_DEFAULT_VENV_BACKEND": "none",  # so that no session installs torch again
    }
    Reader(clone, variables).run("python -m pip install .")
    return variables


def in_a_clone(reader, clone):
    shutil.copytree(clone, reader.folder, dirs_exist_ok=True)


def in_an_empty_folder(reader, clone):
    pass


def with_a_suite_on_the_old_release(reader, clone):
    for block in blocks(OWN_SUITE):
        reader.save(block)
    reader.run("conformance update 2.12.1")


def with_a_checkout_of_torch(reader, clone):
    # The file that the page patches is a copy, and the others are links.
    copied = {"_functorch/_aot_autograd/graph_capture.py": ""}
    reader.checkout = str(linked_build(reader.folder / "pytorch", "2.14.0a0+git1234567", copied))


STARTS = {
    "own-suite.md": in_an_empty_folder,
    "upgrading.md": with_a_suite_on_the_old_release,
    "fixing-torch.md": with_a_checkout_of_torch,
}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(command.is_run for command in commands(page))],
    ids=lambda page: page.name,
)
def test_the_commands_do_what_the_page_says(page, variables, clone, tmp_path):
    reader = Reader(tmp_path, variables)
    STARTS.get(page.name, in_a_clone)(reader, clone)
    reader.follow(page)


def test_output_may_be_trimmed_but_not_changed():
    printed = "1 failed on torch 2.13.0+cu130 in 1.5 s\nculprit: a\nfix: b\n"
    assert is_shown_as(printed, "1 failed on torch 2.13.0+cpu in 9.0 s\n...\nfix: b")
    assert not is_shown_as(printed, "...\nculprit: b\n...")
    assert not is_shown_as(printed, "culprit: a\n...")
