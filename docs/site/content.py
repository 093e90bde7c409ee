"""What the site shows and the tests check: the public names, and the manual's code."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import gpupca

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(
    r"^(?: *<!-- needs: (?P<needs>[\w ,]+?) -->\s*\n)?(?P<indent> *)```python\n(?P<code>.*?)^ *```",
    re.MULTILINE | re.DOTALL,
)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)[^)]*\)")


def public(module: ModuleType = gpupca) -> dict[str, Any]:
    """Every class and function in `__all__`, and in that of each module there, by full name."""
    found = {}
    for name in module.__all__:
        value = getattr(module, name)
        found |= public(value) if inspect.ismodule(value) else {f"{module.__name__}.{name}": value}
    return found


def methods(owner: Any) -> dict[str, Any]:
    """A class's public methods, apart from those that scikit-learn wrote."""
    members = inspect.getmembers(owner, inspect.isfunction) if inspect.isclass(owner) else []
    return {
        name: function
        for name, function in members
        if not name.startswith("_") and function.__module__.partition(".")[0] == "gpupca"
    }


def run_blocks(page: Path, *, gpu: bool = False) -> Iterator[re.Match[str]]:
    """Runs a page's Python from the top, and yields each block once it has run.

    A block under `<!-- needs: ... -->` is only compiled, unless it needs "cuda" and that is here.
    """
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # Blank lines in front make a traceback point at the page's own line.
        lines = [""] * text.count("\n", 0, block.start("code"))
        lines += [line.removeprefix(block["indent"]) for line in block["code"].splitlines()]
        code = compile("\n".join(lines), str(page), "exec")
        if block["needs"] is None or (block["needs"] == "cuda" and gpu):
            exec(code, namespace)
            yield block
