"""Build the site in build/docs from the manual, the docstrings and the examples.

The code that draws is run, and its plots are shown under it. Any warning fails the build.
"""

import doctest
import inspect
import io
import runpy
import shutil
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from matplotlib import pyplot
from sphinx.cmd.build import build_main

from docs.site.content import LINK, PAGES, ROOT, methods, public, run_blocks

SOURCE, SITE = ROOT / "build" / "docs-source", ROOT / "build" / "docs"


def write(name: str | Path, text: str) -> None:
    (SOURCE / name).parent.mkdir(parents=True, exist_ok=True)
    (SOURCE / name).write_text(text, encoding="utf-8")


def pictures(stem: str) -> list[str]:
    """Saves and closes the open figures, and gives their paths in the site."""
    paths = [f"/pictures/{stem}-{number}.png" for number in pyplot.get_fignums()]
    for number, path in zip(pyplot.get_fignums(), paths, strict=True):
        pyplot.figure(number).savefig(SOURCE / path[1:], dpi=110, bbox_inches="tight")
    pyplot.close("all")
    return paths


def manual_page(page: Path) -> str:
    text = page.read_text(encoding="utf-8")
    blocks = run_blocks(page) if "plot." in text else ()
    drawn = [(block, pictures(f"{page.stem}-{block.end()}")) for block in blocks]
    for block, paths in reversed(drawn):
        images = "".join(f"\n\n{block['indent']}![The plot of the code above]({p})" for p in paths)
        text = text[: block.end()] + images + text[block.end() :]
    # The site has the README as its front page, and one page for all of the examples.
    return text.replace("README.md", "index.md").replace("examples)", "examples.md)")


def reference_page(name: str) -> str:
    """In reStructuredText, which is what the docstrings hold."""
    value, (module, _, short) = public()[name], name.rpartition(".")
    title = name.removeprefix("gpupca.")
    lines = [title, "=" * len(title), "", f".. currentmodule:: {module}", ""]
    lines.append(f".. auto{'class' if inspect.isclass(value) else 'function'}:: {short}")
    for method in methods(value):
        lines += ["", f"   .. automethod:: {method}"]
    if module == "gpupca.plot":
        exec(doctest.script_from_examples(inspect.getdoc(value) or ""), {})
        lines += [f"\n.. image:: {path}" for path in pictures(name)]
    return "\n".join([*lines, ""])


def example_section(script: Path) -> str:
    with TemporaryDirectory() as folder, chdir(folder), redirect_stdout(io.StringIO()) as printed:
        about = runpy.run_path(str(script), run_name="__main__")["__doc__"]
        paths = pictures(script.stem)
        for saved in sorted(Path().rglob("*.png")):
            paths.append(f"/pictures/{script.stem}-{saved.name}")
            shutil.copy(saved, SOURCE / paths[-1][1:])
    code = script.read_text(encoding="utf-8").split('"""', 2)[2].strip()
    parts = [f"## {script.name}", about, f"```python\n{code}\n```"]
    parts.append(f"```text\n{printed.getvalue()}```")
    return "\n\n".join([*parts, *(f"![A plot of {script.name}]({path})" for path in paths)])


def contents(caption: str, pages: list[str]) -> str:
    return "\n".join(["\n```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```\n"])


def gather() -> None:
    shutil.rmtree(SOURCE, ignore_errors=True)
    shutil.copytree(ROOT / "examples", SOURCE / "examples", ignore=lambda *_: ["__pycache__"])
    shutil.copytree(ROOT / "docs", SOURCE / "docs", ignore=lambda *_: ["site"])
    (SOURCE / "pictures").mkdir()
    readme, *pages = [*PAGES, ROOT / "CHANGELOG.md"]
    names = [page.relative_to(ROOT).as_posix() for page in pages]
    for page, name in zip(pages, names, strict=True):
        write(name, manual_page(page))
    for name in public():
        write(f"reference/{name}.rst", reference_page(name))
    sections = map(example_section, sorted((ROOT / "examples").glob("*.py")))
    write("examples.md", "\n\n".join(["# Examples", *sections]))

    # The README's table of pages gives the order.
    front = manual_page(readme)
    linked = LINK.findall(front.rpartition("\n## ")[2])
    names.sort(key=lambda name: linked.index(name) if name in linked else len(linked))
    estimators = [name for name in names if "/estimators/" in name]
    front += contents("Manual", [*(n for n in names if n not in estimators), "examples"])
    front += contents("Estimators", estimators)
    write("index.md", front + contents("Reference", [f"reference/{name}" for name in public()]))


if __name__ == "__main__":
    pyplot.switch_backend("agg")
    with TemporaryDirectory() as scratch, chdir(scratch), redirect_stdout(io.StringIO()):
        gather()
    settings = ["--conf-dir", str(Path(__file__).parent), "--fresh-env", "--fail-on-warning"]
    status = build_main([str(SOURCE), str(SITE), *settings, "--quiet"])
    print(f"Open {SITE / 'index.html'}")
    sys.exit(status)
