"""Snapshots are the same bytes wherever, however and in whatever order they are recorded."""

import codecs
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor

import pytest
from running import contents, forked, statuses
from support import REPOSITORY, write

from conformance.data.pipelines import DEFAULT_PIPELINES

CASES = ("cases/annotations/linear_backward.py", "cases/non ascii/größe.py")
NON_ASCII = """
    import torch

    from conformance import Case, Node


    class Größe(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(3))

        def forward(self, x):
            self.total.add_(x.sum(0))  # 合計
            return {"größe": x * self.total, "other": x.sin()}


    case = Case(
        model=Größe,
        inputs=lambda: (torch.randn(4, 3),),
        expect=[Node("sum", source="合計")],
    )
"""
DEFECTS = "# Größe\ninherit = true\n"


def make_project(folder):
    write(folder / CASES[0], (REPOSITORY / CASES[0]).read_text(encoding="utf-8"))
    write(folder / CASES[1], NON_ASCII)
    write(folder / "cases/known_defects.toml", DEFECTS)
    return folder


def run(folder, *args, **environment):
    ran = forked("run", *args, cwd=folder, warmed=DEFAULT_PIPELINES, **environment)
    assert ran.status == 0, ran.text


def record(folder, *args, **environment):
    run(folder, "--snapshots", "snapshots", "--snapshot-update", *args, **environment)
    return contents(folder / "snapshots")


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = make_project(tmp_path_factory.mktemp("reference"))
    assert len(record(folder, "-n", 0, "--json", "run.json")) == 2 + 2 * len(DEFAULT_PIPELINES)
    return folder


def test_in_reverse_order_from_another_folder_after_moving_lines(reference, tmp_path):
    folder = make_project(tmp_path / "another folder [é]")
    for case in CASES:
        text = (folder / case).read_text(encoding="utf-8")
        write(folder / case, "# A comment.\n" * 95 + text.replace("    def ", "\n\n    def "))
    pipelines = [f"--pipeline={name}" for name in reversed(DEFAULT_PIPELINES)]
    recorded = record(folder, "-n", 0, *reversed(CASES), *pipelines)
    assert recorded == contents(reference / "snapshots")


def test_with_two_workers_shuffled_and_another_hash_seed(reference, tmp_path):
    recorded = record(make_project(tmp_path), "-n", 2, "--shuffle", 1, PYTHONHASHSEED="1")
    assert recorded == contents(reference / "snapshots")


def assert_is_part(recorded, reference):
    """The file of defects lists only the cells that ran."""
    same = {name: data for name, data in recorded.items() if not name.startswith("defects.")}
    assert len(same) == 5
    assert same.items() <= contents(reference / "snapshots").items()


def test_with_one_worker(reference, tmp_path):
    args = ("-n", 1, "--pipeline", "eager", "--pipeline", "aot_joint")
    recorded = record(make_project(tmp_path), *args, PYTHONHASHSEED="2")
    assert_is_part(recorded, reference)


def test_from_two_updates_at_once(reference, tmp_path):
    folder = make_project(tmp_path)
    args = ("-n", 0, "--pipeline", "dynamo", "--pipeline", "inductor")
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        update = ("--snapshots", "snapshots", "--snapshot-update")
        for each in [pool.submit(run, folder, *args, *update) for _ in range(2)]:
            each.result()
    recorded = contents(folder / "snapshots")
    assert_is_part(recorded, reference)


def test_files_with_crlf_and_a_byte_order_mark_behave_as_clean_ones(reference, tmp_path):
    folder = shutil.copytree(reference, tmp_path / "from windows")
    for name, data in contents(folder).items():
        (folder / name).write_bytes(codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"))
    run(folder, "-n", 0, CASES[1], "--json", "again.json")
    again = statuses(folder / "again.json")
    assert len(again) == len(DEFAULT_PIPELINES)
    assert again.items() <= statuses(reference / "run.json").items()
    said = forked("diff", reference / "run.json", "run.json", cwd=folder).text
    assert "0 regressions, 0 fixes, 0 harmless changes" in said
