"""The manual's links."""

import re

from helpers import ROOT

PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


def test_every_link_leads_somewhere():
    def anchors(text):
        titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}

    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = ROOT / ("" if page == "README.md" else "docs") / (file or page)
            assert path.exists(), (page, file)
            assert not anchor or anchor in anchors(path.read_text()), (page, file, anchor)
