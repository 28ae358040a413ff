"""A case imports the project that it sits in, from whatever folder it is run."""

import pytest
from running import forked, probe_text
from support import write


@pytest.mark.parametrize(
    ("marker", "package", "case"),
    [
        ("pyproject.toml", "shop", "tests/metadata/a.py"),
        ("pyproject.toml", "src/shop", "cases/a.py"),
        ("notes.txt", "shop", "cases/area/a.py"),
        ("notes.txt", "shop", "shop/a.py"),
    ],
)
def test_a_case_imports_its_project(tmp_path, marker, package, case):
    project = tmp_path / "project"
    write(project / marker, "")
    write(project / package / "__init__.py", "SIZE = 3")
    write(project / case, probe_text("import shop", "return shop.SIZE", expected=3))
    ran = forked("run", "-n", 0, project / case, cwd=tmp_path, warmed=())
    assert ran.status == 0, ran.text
