"""Every public class, method and function has a full numpydoc docstring, whose examples run."""

import doctest
import inspect

import pytest

from docs.site.content import methods, public


def _documented():
    """By name. A method that several classes inherit comes once."""
    found = {}
    for name, value in public().items():
        found[value] = name
        for method, function in methods(value).items():
            found.setdefault(inspect.unwrap(function), f"{name}.{method}")
    return {name.removeprefix("gpupca."): value for value, name in found.items()}


DOCUMENTED = _documented()
each = pytest.mark.parametrize("name", DOCUMENTED)


def docstring(name):
    """Through its class, so that a method may inherit its text."""
    owner, _, method = name.rpartition(".")
    value = getattr(DOCUMENTED[owner], method) if owner in DOCUMENTED else DOCUMENTED[name]
    return inspect.getdoc(value) or ""


def faults(value, text, is_method):
    from numpydoc.docscrape import NumpyDocString

    sections, signature = NumpyDocString(text), inspect.signature(value)
    needed = ["Summary", "Examples"] + ["See Also"] * (not is_method)
    if inspect.isclass(value):
        needed += ["Attributes"] * hasattr(value, "fit")
    elif signature.return_annotation not in (None, "None"):
        needed += ["Yields" if inspect.isgeneratorfunction(value) else "Returns"]
    yield from (f"no {section}" for section in needed if not any(sections[section]))
    if sections["Examples"] and ">>>" not in text:
        yield "no doctest"

    entries = {
        name.strip().lstrip("\\*"): entry
        for entry in sections["Parameters"] + sections["Other Parameters"]
        for name in entry.name.split(",")
    }
    parameters = {name: one for name, one in signature.parameters.items() if name != "self"}
    yield from (f"{name} is not a parameter" for name in entries if name not in parameters)
    for name, parameter in parameters.items():
        entry = entries.get(name)
        if entry is None or not (entry.type and entry.desc):
            yield f"{name} lacks its type or description"
        elif parameter.default is not parameter.empty and entry.type.lower() != "ignored":
            stated = entry.type.partition("default=")[2].replace('"', "'")
            if not _states(stated, parameter.default):
                yield f"{name} should say default={parameter.default!r}"


def _states(text, default):
    try:
        return float(text) == default
    except ValueError:
        return text.startswith(repr(default))


@each
def test_sections(name):
    is_method = name.rpartition(".")[0] in DOCUMENTED
    found = list(faults(DOCUMENTED[name], docstring(name), is_method))
    assert not found, "; ".join(found)


@each
def test_examples_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    test = doctest.DocTestParser().get_doctest(docstring(name), {}, name, None, 0)
    runner = doctest.DebugRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    try:
        runner.run(test)
    except doctest.UnexpectedException as error:
        raise error.exc_info[1] from error.exc_info[1].__cause__
    except doctest.DocTestFailure as error:
        pytest.fail(f"{error.example.source}shows\n{error.example.want}but gives\n{error.got}")


def test_a_poor_docstring_is_caught():
    def function(X, k=2, tol=1e-3) -> int:
        """Does a thing.

        Parameters
        ----------
        k : int, default=3
            How many.
        tol : float, default=1e-3
            How near.
        gone : int
            No more.
        """

    assert list(faults(function, inspect.getdoc(function), is_method=True)) == [
        "no Examples",
        "no Returns",
        "gone is not a parameter",
        "X lacks its type or description",
        "k should say default=2",
    ]
