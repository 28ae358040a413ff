"""Known defects excuse only what they match, and records only bind a recorded environment."""

import re
import shutil

import pytest
from running import case_text, contents, forked, read_cells
from support import explain, write

from conformance.baselines.defects import load_defects
from conformance.data.results import Environment, Finding

DEFECTS = """
    inherit = false
    [[defect]]
    slug = "tanh-is-lost"
    summary = "There is no tanh."
    torch = ">=2.9,<99"
    devices = ["cpu"]
    case = "pin"
    pipeline = "dynamo"
    [[defect.match]]
    check = "expect"
    op = "tanh"
    {more}
"""
NARROW = """
    stage = "captured"
    kind = "unselected"
    pipeline = "dynamo"
    case = "pin"
    error = "^0 nodes"
    expected = "^a node"
    traits = ["backward"]
    inductor_pass = "fuse"
    pattern = "mm_plus"
"""
FINDING = {
    "check": "expect",
    "kind": "unselected",
    "stage": "captured",
    "op": "aten.tanh.default",
    "expected": "a node",
    "actual": "0 nodes",
    "traits": ("backward", "other"),
    "inductor_pass": "fuse",
    "pattern": "mm_plus",
}


@pytest.fixture
def slug(tmp_path):
    defects = load_defects(write(tmp_path / "defects.toml", DEFECTS.format(more=NARROW)), None)

    def slug(case="pin", pipeline="dynamo", torch="2.13.0+cpu", device="cpu", **changes):
        finding, environment = Finding(**FINDING | changes), Environment(torch, "3.11.0", device)
        return explain([finding], defects, case, pipeline, environment)[0].known

    return slug


def test_a_build_between_two_releases_may_have_the_defects_of_either(slug):
    assert slug() == slug(torch="2.9.0.dev20250801+cpu") == "tanh-is-lost"
    assert slug(torch="99.0.0a0+git1234567") == slug(torch="99.0.0rc1") == "tanh-is-lost"
    for outside in ("2.8.0a0+git1234567", "99.0.0", "99.0.1rc1", "99.1.0.dev20990101"):
        assert slug(torch=outside) is None


@pytest.mark.parametrize(
    "change",
    [
        {"check": "annotations"},
        {"kind": "wrong"},
        {"stage": "joint"},
        {"op": "aten.tanh_backward.default"},
        {"op": None},
        {"actual": "10 nodes"},
        {"expected": "no node"},
        {"traits": ("other",)},
        {"inductor_pass": None},
        {"pattern": "mm"},
        {"case": "other"},
        {"pipeline": "inductor"},
        {"torch": "2.8.0"},
        {"device": "cuda"},
    ],
    ids=str,
)
def test_a_defect_does_not_cover_a_finding_that_differs_in_one_respect(slug, change):
    assert slug(**change) is None


def expecting(*ops):
    return case_text(fields=f'pipelines=["dynamo"], expect=[Node(op) for op in {ops!r}]')


def run(folder, *args):
    ran = forked("run", "-n", 0, "--json", "report.json", *args, cwd=folder)
    return ran, {case: cell for (case, _), cell in read_cells(folder / "report.json").items()}


def kinds(findings):
    return [(each["check"], each["kind"], each["known"]) for each in findings]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    write(folder / "cases/known_defects.toml", DEFECTS.format(more=""))
    for name in ("pin", "elsewhere", "second_fault"):
        write(folder / f"cases/{name}.py", expecting("tanh"))
    for name in ("changed", "turns_unsupported"):
        write(folder / f"cases/{name}.py", case_text())
    ran, cells = run(folder, "--snapshots", "snapshots", "--snapshot-update")
    assert ran.status == 0, ran.text
    assert cells["pin"]["status"] == "known"

    write(folder / "cases/pin.py", expecting("sin"))
    write(folder / "cases/second_fault.py", expecting("tanh", "cos"))
    write(folder / "cases/changed.py", case_text("return x.cos()"))
    write(folder / "cases/new.py", case_text())
    lacking = case_text(fields='pipelines=["dynamo"], requires=["torch.no_such_feature"]')
    write(folder / "cases/turns_unsupported.py", lacking)
    write(folder / "cases/never_supported.py", lacking)
    return folder


@pytest.fixture(scope="module")
def later(recorded):
    return run(recorded)


@pytest.fixture
def copy(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "copy")


def test_a_defect_applies_beyond_its_pin_and_hides_no_second_fault(later):
    _, cells = later
    assert cells["elsewhere"]["status"] == "known"
    assert cells["second_fault"]["status"] == "failed"
    assert kinds(cells["second_fault"]["findings"]) == [
        ("expect", "unselected", "tanh-is-lost"),
        ("expect", "unselected", None),
    ]


def test_a_pin_that_stops_showing_its_defect_fails_and_names_the_entry(later):
    ran, cells = later
    assert (ran.status, cells["pin"]["status"]) == (1, "failed")
    assert kinds(cells["pin"]["findings"]) == [("known_defect", "vanished", None)]
    assert "'tanh-is-lost' of known_defects.toml" in ran.text


def test_a_changed_or_missing_snapshot_fails(later):
    ran, cells = later
    assert kinds(cells["changed"]["findings"]) == [("snapshot", "changed", None)]
    assert kinds(cells["new"]["findings"]) == [("snapshot", "missing", None)]
    assert re.search(r"^ *-.*sin", ran.text, re.MULTILINE)
    assert re.search(r"^ *\+.*cos", ran.text, re.MULTILINE)


def test_a_cell_may_be_unsupported_only_if_it_has_no_baseline(later):
    _, cells = later
    assert cells["turns_unsupported"]["status"] == "failed"
    assert cells["never_supported"]["status"] == "unsupported"


def test_an_unrecorded_environment_may_drift_but_expectations_still_decide(copy):
    listing = copy / "snapshots/environments.toml"
    listing.write_text(re.sub(r'"\d+\.\d+\.\d+"', '"2.0.0"', listing.read_text()))
    ran, cells = run(copy, "--allow-drift")
    assert {case for case, cell in cells.items() if cell["status"] == "failed"} == {"second_fault"}
    drifted = {case for case, cell in cells.items() if cell["drift"]}
    assert drifted == {"pin", "changed", "new", "turns_unsupported"}
    assert "DRIFT changed [dynamo]" in ran.text


def test_updating_snapshots_silences_only_snapshots(copy):
    write(copy / "cases/second_fault.py", expecting("cos").replace("sin()", "exp()"))
    before = contents(copy / "snapshots")
    ran, cells = run(copy, "--snapshot-update", "-k", "second_fault or changed or pin")
    after = contents(copy / "snapshots")
    assert ran.status == 1
    assert {case: cell["status"] for case, cell in cells.items()} == {
        "changed": "passed",
        "pin": "failed",
        "second_fault": "failed",
    }
    differing = {name for name in before | after if before.get(name) != after.get(name)}
    assert differing == {"changed/dynamo.txt"}


SHIPPED = """
    format = 3
    [[defect]]
    slug = "shipped"
    summary = "It loses two fields."
    torch = ">=2.9"
    case = "pin"
    pipeline = "dynamo"
    [[defect.match]]
    check = ["annotations", "original_aten"]
    op = "sin"
"""


@pytest.mark.parametrize(
    ("own", "excused"),
    [
        ("format = 3\n", ["annotations", "original_aten"]),
        ("format = 3\ninherit = false\n", []),
        ("format = 2\ninherit = false\n", ["original_aten"]),
        (SHIPPED.replace("sin", "cos"), []),
        (SHIPPED.replace("sin", "cos").replace("format = 3", "format = 2"), ["original_aten"]),
    ],
)
def test_an_older_file_replaces_nothing_about_the_rules_that_came_later(tmp_path, own, excused):
    defects = load_defects(write(tmp_path / "own.toml", own), write(tmp_path / "s.toml", SHIPPED))
    findings = [
        Finding(each, "missing", op="aten.sin") for each in ("annotations", "original_aten")
    ]
    explained = explain(findings, defects, "a", "dynamo", Environment("2.13.0", "3.11", "cpu"))
    assert [each.check for each in explained if each.known] == excused


@pytest.mark.parametrize(("named", "excused"), [("annotations", True), ("fake_mode", False)])
def test_a_file_has_no_word_on_a_rule_of_no_format_unless_it_names_it(tmp_path, named, excused):
    shipped = SHIPPED.replace("original_aten", "fake_mode")
    own = shipped.replace('["annotations", "fake_mode"]', f'"{named}"').replace("sin", "cos")
    defects = load_defects(write(tmp_path / "own.toml", own), write(tmp_path / "s.toml", shipped))
    findings = [Finding("fake_mode", "wrong", op="aten.sin")]
    (finding,) = explain(findings, defects, "a", "dynamo", Environment("2.13.0", "3.11", "cpu"))
    assert bool(finding.known) == excused
