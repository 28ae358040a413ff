"""Every link of the manual leads somewhere."""

import re

import pytest
from markdown_it import MarkdownIt
from support import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    parsed = tokens(page)
    titles = (parsed[i + 1].content for i, each in enumerate(parsed) if each.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    links = [each.attrs["href"] for each in inline if each.type == "link_open"]
    for link in (each for each in links if "://" not in each):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
