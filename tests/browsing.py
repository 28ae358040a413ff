"""Reading the HTML report as its user does."""

import pytest

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect

CHOSEN = '.row[aria-selected="true"]'


def pane(page, name):
    return page.get_by_role("listbox", name=name, exact=True)


def related(page, name):
    return pane(page, name).locator(".relative.node b").all_text_contents()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def find(page, words):
    page.get_by_label("Find", exact=True).fill(words)
    press(page, "Enter", "Escape")


def facts(page, selector):
    """A list of names and values in the panel below the panes."""
    names, values = (page.locator(f"{selector} {tag}").all_text_contents() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))
