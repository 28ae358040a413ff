"""A real Chromium for the tests of the HTML report, and the real runs that several files read."""

import fcntl
import os
import shutil

import pytest
from profiled_program import BLOCKS, PASSES, PROGRAM
from support import conformance, write

from conformance.report.html import to_html


@pytest.fixture(scope="session")
def run_once(tmp_path_factory):
    """Runs a command in a folder that all of pytest-xdist's workers share, and returns that."""
    base = tmp_path_factory.getbasetemp()

    def run(name, files, arguments, status, **variables):
        folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
        folder.mkdir(exist_ok=True)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "printed").exists():
                for file, text in files.items():
                    write(folder / file, text)
                ran = conformance(*arguments, cwd=folder, **variables)
                assert ran.returncode == status, ran.stdout + ran.stderr
                write(folder / "printed", ran.stdout)
        return folder

    return run


@pytest.fixture(scope="session")
def watched(run_once):
    """The folder of a watch of several compilations, with the traces that the program wrote."""
    files = {"program.py": PROGRAM, "blocks.py": BLOCKS, "passes.py": PASSES}
    return run_once(
        "watched", files, ("watch", "--json=run.json", "--html=run.html", "program.py"), 1
    )


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    executable = next(found, None)
    if executable is None:
        pytest.skip("needs Chromium on PATH")
    playwright.expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        # Chromium refuses to start its sandbox as root.
        yield driver.chromium.launch(executable_path=executable, chromium_sandbox=os.geteuid() != 0)


@pytest.fixture
def visit(browser):
    """Opens a file at an address. The page must then load nothing else and log no error."""
    pages, problems = [], []

    def open_page(path, address="", size=(1280, 720)):
        page = browser.new_page(viewport={"width": size[0], "height": size[1]})
        pages.append(page)
        uri = path.as_uri()
        page.on("request", lambda each: each.url.startswith(uri) or problems.append(each.url))
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.goto(f"{uri}#{address}")
        page.locator("#matching:not(:empty), #case-name:not(:empty)").wait_for()
        return page

    yield open_page
    for page in pages:
        page.close()
    assert problems == []


@pytest.fixture
def show(visit, tmp_path):
    def open_report(report, address="", size=(1600, 1200)):
        path = tmp_path / "report.html"
        path.write_text(to_html(report), encoding="utf-8")
        return visit(path, address, size)

    return open_report
