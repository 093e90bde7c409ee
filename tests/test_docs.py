"""Every Python block of the manual runs, top to bottom for each page, in an empty folder."""

import re

import pytest

import gpupca
from benchmarks.workload import has_gpu
from docs.site.content import LINK, PAGES, ROOT, run_blocks

FENCED_OR_INLINE_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@each_page
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    list(run_blocks(page, gpu=has_gpu()))


@each_page
def test_links_lead_to_files(page):
    prose = FENCED_OR_INLINE_CODE.sub("", page.read_text(encoding="utf-8"))
    assert [link for link in LINK.findall(prose) if not (page.parent / link).exists()] == []


def test_the_overview_names_everything_public():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in gpupca.__all__ if f"`{name}" not in text] == []


def test_a_broken_block_fails_at_its_own_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 0\n```\n"
        "<!-- needs: cluster -->\n```python\nx = 1\n```\n"
        "- a list\n  ```python\n  1 / x\n  ```\n"
    )
    with pytest.raises(ZeroDivisionError) as caught:
        list(run_blocks(page))
    assert caught.traceback[-1].lineno + 1 == 10
