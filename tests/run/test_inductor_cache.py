"""However the harness is stopped, Inductor's cache is whole, and a damaged one is no finding."""

import os
import signal
import subprocess
import sys

import pytest
from running import eventually, is_gone
from support import conformance, write

from conformance.report.json_file import read_report
from conformance.reproduce.certifying import why_not_reproduced
from conformance.reproduce.script import Reproducer

# With $INSTEAD set, it links as far as a linker does first, to an empty file, and then runs that.
COMPILER = """
    #!/bin/sh
    case "$INSTEAD: $*" in ?*:*" -shared "*)
        for word; do [ "$previous" = -o ] && : >"$word"; previous=$word; done
        echo $$ >"$0.tmp" && mv "$0.tmp" "$0.linking"
        eval "$INSTEAD"; exit 1
    esac
    exec g++ "$@"
"""
MODEL = """
    import torch._inductor.config

    # So that the kernel is the only thing to build.
    torch._inductor.config.cpp_cache_precompile_headers = False

    def make():
        return lambda x: x.sin(), (torch.randn(3),)

    if __name__ == "__main__":
        model, args = make()
        torch.compile(model)(*args)
"""
AUDIT = ("audit", "model.py:make", "--pipeline", "inductor", "--json", "report.json")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    write(tmp_path / "model.py", MODEL)
    write(tmp_path / "g++", COMPILER).chmod(0o755)
    monkeypatch.setenv("TORCHINDUCTOR_VEC_ISA_OK", "0")  # no probes to build either
    monkeypatch.setenv("CXX", str(tmp_path / "g++"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path


def libraries(folder):
    """Those that Inductor would load."""
    return list(folder.glob("cache/*/*.so"))


def assert_stopped_while_linking(folder):
    assert eventually(lambda: is_gone((folder / "g++.linking").read_text()), 30)
    assert [library.stat().st_size for library in folder.glob("cache/**/*.so")] == [0]
    assert not libraries(folder)


@pytest.mark.parametrize(
    ("kill", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGKILL)],
    ids=["ctrl_c", "sigterm", "sigkill_of_the_group"],
)
def test_a_signal_during_the_link_leaves_no_library(folder, kill, number):
    with subprocess.Popen(
        [sys.executable, "-m", "conformance", *AUDIT],
        cwd=folder,
        env=os.environ | {"INSTEAD": "sleep 1000"},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as audit:
        try:
            assert eventually(lambda: (folder / "g++.linking").exists() or audit.poll()) is True
            kill(audit.pid, number)
            audit.wait(60)
        finally:
            audit.kill()
    assert_stopped_while_linking(folder)


def test_a_script_of_the_reproducer_that_is_killed_leaves_no_library(folder, monkeypatch):
    monkeypatch.setenv("INSTEAD", "kill -s KILL $PPID")
    script = (folder / "model.py").read_text()
    assert "another way" in why_not_reproduced(Reproducer(script, []), 300)
    assert_stopped_while_linking(folder)


def test_a_stopped_build_is_made_again_and_a_damaged_library_is_an_error_that_names_it(folder):
    # The signal by which a cell is ended at its time limit.
    conformance(*AUDIT, cwd=folder, INSTEAD="kill -s USR1 $PPID; sleep 1000")
    assert_stopped_while_linking(folder)
    assert conformance(*AUDIT, cwd=folder).returncode == 0
    (library,) = folder.glob("cache/**/*.so")
    for damage in (b"", bytes(4096), library.read_bytes()[:100]):
        library.write_bytes(damage)
        ran = conformance(*AUDIT, "--known", "known.toml", "--accept", cwd=folder)
        (cell,) = read_report(folder / "report.json").cells
        assert (ran.returncode, cell.status, cell.findings) == (1, "error", ())
        assert f"{library} is damaged" in cell.reason
