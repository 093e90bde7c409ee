"""Every Python block of the manual runs, top to bottom for each page, in an empty folder."""

import re
from pathlib import Path

import pytest

from benchmarks.workload import has_gpu

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(
    r"^(?: *<!-- needs: (?P<needs>[\w ,]+?) -->\s*\n)?(?P<indent> *)```python\n(?P<code>.*?)^ *```",
    re.MULTILINE | re.DOTALL,
)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)[^)]*\)")
FENCED_OR_INLINE_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def run_page(page):
    """Blocks that need what this machine lacks are only compiled."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # Blank lines in front make a traceback point at the page's own line.
        lines = [""] * text.count("\n", 0, block.start("code"))
        lines += [line.removeprefix(block["indent"]) for line in block["code"].splitlines()]
        code = compile("\n".join(lines), str(page), "exec")
        if block["needs"] is None or (block["needs"] == "cuda" and has_gpu()):
            exec(code, namespace)


@each_page
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    run_page(page)


@each_page
def test_links_lead_to_files(page):
    prose = FENCED_OR_INLINE_CODE.sub("", page.read_text(encoding="utf-8"))
    assert [link for link in LINK.findall(prose) if not (page.parent / link).exists()] == []


def test_a_broken_block_fails_at_its_own_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 0\n```\n"
        "<!-- needs: cluster -->\n```python\nx = 1\n```\n"
        "- a list\n  ```python\n  1 / x\n  ```\n"
    )
    with pytest.raises(ZeroDivisionError) as caught:
        run_page(page)
    assert caught.traceback[-1].lineno + 1 == 10
