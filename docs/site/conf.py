"""Sphinx's settings. `python -m docs.site.build` gathers the pages and runs Sphinx on them."""

from docutils import nodes
from docutils.transforms import Transform

project = html_title = "gpupca"
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.mathjax"]
html_theme = "furo"
html_show_copyright = html_copy_source = False

smartquotes = False
myst_heading_anchors = 4
# Backticks link to a public name where there is one, and are plain code otherwise.
default_role = "py:obj"
autodoc_typehints = "none"  # the docstrings give the types in words
numpydoc_show_class_members = False
numpydoc_class_members_toctree = False


class FittedNames(Transform):
    """reStructuredText reads a name such as n_components_ as a link. Here it is a name."""

    default_priority = 100

    def apply(self) -> None:
        for link in list(self.document.findall(nodes.reference)):
            if link.rawsource.endswith("_") and "`" not in link.rawsource:
                link.resolved = True
                link.parent.replace(link, nodes.Text(link.rawsource))


def setup(app) -> None:
    app.add_transform(FittedNames)
