"""The folder of packages that nox's sessions share."""

import importlib
from pathlib import Path

import pytest
from support import REPOSITORY, write


class SessionError(Exception):
    pass


class Session:
    """It has no `create_tmp` and no `env`, the two ways to move a session's TMPDIR."""

    def __init__(self, folder, index):
        self.cache_dir = folder
        self.index = index  # the builds that it has, with the one that pip prefers first
        self.installed = 0

    def run_install(self, *_command, **_options):
        return f"cpython-311 {self.cache_dir}"

    def install(self, _flag, target, torch, *_libraries):
        self.installed += 1
        build = next(each for each in self.index if f"!=2.13.0{each}" not in torch)
        cuda = "13.0" if build == "+cu130" else None
        write(Path(target, "torch/version.py"), f"cuda = {cuda!r}")

    def error(self, message):
        raise SessionError(message)


@pytest.fixture
def shared(monkeypatch):
    """The folder that a session puts on its path."""
    monkeypatch.chdir(REPOSITORY)
    share = importlib.import_module("noxfile").share

    def folder(session, *, cuda):
        share(session, "2.13.0", cuda=cuda)
        return Path((session.cache_dir / "shared-packages.pth").read_text().strip())

    return folder


@pytest.mark.parametrize("order", [(False, True), (True, False)])
def test_a_cuda_build_is_installed_once_and_serves_both_devices(shared, tmp_path, order):
    session = Session(tmp_path, ["+cu130"])
    folders = {shared(session, cuda=cuda) for cuda in order}
    assert session.installed == 1
    assert {each for each in tmp_path.iterdir() if each.is_dir()} == folders


def test_where_pip_prefers_the_cpu_build_the_gpu_gets_the_other(shared, tmp_path):
    session = Session(tmp_path, ["+cpu", "+cu130"])
    folders = [shared(session, cuda=cuda) for cuda in (False, True, False, True)]
    assert session.installed == 2
    assert folders[:2] == folders[2:]
    builds = [(each / "torch/version.py").read_text() for each in folders[:2]]
    assert builds == ["cuda = None", "cuda = '13.0'"]


def test_a_build_without_cuda_is_refused_and_not_kept_for_the_gpu(shared, tmp_path):
    session = Session(tmp_path, ["+homemade"])
    with pytest.raises(SessionError, match=r"the build of torch is at fault.*without CUDA"):
        shared(session, cuda=True)
    session.index = ["+cu130"]
    assert "13.0" in (shared(session, cuda=True) / "torch/version.py").read_text()
