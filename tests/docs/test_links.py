"""Links within README.md and docs/ lead somewhere."""

import re

from support.manual import PAGES

README = PAGES[0]


def links(page):
    found = re.findall(r'\]\(([^)\s]+)\)|<img src="([^"]+)"', page.read_text())
    return [link for link in map("".join, found) if "://" not in link]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_links_and_anchors_resolve():
    every = [(page, link) for page in PAGES for link in links(page)]
    assert [(page.name, link) for page, link in every if not resolves(page, link)] == []
    assert not resolves(README, "docs/reference/run.md#no-such-heading")


def test_the_readme_or_the_reference_lists_every_page():
    indexes = (README, README.parent / "docs/reference/README.md")
    listed = {index.parent / link for index in indexes for link in links(index)}
    assert set(PAGES[1:]) - listed == set()
