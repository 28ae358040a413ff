"""What the sessions install, and how they run the suite on a GPU."""

import importlib
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from support import REPOSITORY, write


@pytest.fixture
def noxfile(monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    monkeypatch.syspath_prepend(REPOSITORY)
    return importlib.import_module("noxfile")


class Session:
    """Asks the real Python and pip, but installs only an empty CUDA build of torch."""

    venv_backend = "virtualenv"

    def __init__(self, folder):
        self.cache_dir = folder
        self.installs = 0

    def run_install(self, _python, *arguments, **_options):
        if arguments[0] == "-c":
            return f"abi {self.cache_dir}"
        return subprocess.check_output([sys.executable, *arguments], text=True)

    def install(self, _option, target, *_packages):
        write(Path(target, "torch/version.py"), "cuda = '13.0'")
        self.installs += 1


def test_torch_is_installed_again_only_for_another_index(noxfile, tmp_path, monkeypatch):
    session = Session(tmp_path)

    def installs_after(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        noxfile.share_libraries(session, "2.13.0", cuda=True)
        return session.installs

    assert installs_after(PIP_EXTRA_INDEX_URL="file:///cu126") == 1
    assert installs_after(PIP_TIMEOUT="7") == 1
    assert installs_after(PIP_EXTRA_INDEX_URL="file:///cu130") == 2
    config = write(tmp_path / "pip.conf", "[install]\nindex-url = file:///mirror\n")
    assert installs_after(PIP_CONFIG_FILE=str(config)) == 3


def test_a_gpus_baseline_leaves_drift_allowed_on_its_other_releases(noxfile, monkeypatch):
    monkeypatch.setitem(noxfile.RECORDED["releases"], "cuda", ["2.11.0"])
    monkeypatch.setattr(noxfile, "why_no_gpu", lambda: None)
    session = mock.Mock(venv_backend="none", posargs=[])
    noxfile.cuda(session)
    assert "--allow-drift" in session.run.call_args.args
