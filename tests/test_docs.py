"""The documentation's Python runs, and its links lead somewhere."""

import importlib
import re
from pathlib import Path

import pytest

import halotile as ht

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for snippet in snippets(page):
        exec(compile(snippet, str(page), "exec"), names)
    assert names.get("ht") is ht or "Primitive" in names


def test_links_lead_to_files():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(
    "module", ["", ".check", ".ndimage", ".plan", ".signal", ".sklearn", ".te", ".torch"]
)
def test_every_public_name_is_documented(module):
    words = set(re.findall(r"\w+", "".join(page.read_text() for page in PAGES)))
    assert set(importlib.import_module(f"halotile{module}").__all__) - words == set()
