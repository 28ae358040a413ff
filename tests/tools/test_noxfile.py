"""The folder of packages that nox's sessions share."""

import importlib
from pathlib import Path

import pytest
from support import REPOSITORY


class Session:
    """It has no `create_tmp` and no `env`, the two ways to move a session's TMPDIR."""

    def __init__(self, folder):
        self.cache_dir = folder
        self.installed = 0

    def run_install(self, *_command, **_options):
        return f"cpython-311 {self.cache_dir}"

    def install(self, _flag, target, *_packages):
        self.installed += 1
        Path(target).mkdir()


@pytest.fixture
def share(monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    return importlib.import_module("noxfile").share


def test_packages_are_installed_once_for_each_device_and_tmpdir_stays(share, tmp_path):
    session, folders = Session(tmp_path), []
    for device in ("cpu", "cpu", "cuda"):
        share(session, "torch==2.13.0", device=device)
        folders.append(Path((tmp_path / "shared-packages.pth").read_text().strip()))
    assert session.installed == 2
    assert folders[0] == folders[1] != folders[2]
    assert {each for each in tmp_path.iterdir() if each.is_dir()} == set(folders)
