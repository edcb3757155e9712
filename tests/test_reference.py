"""Every public name documents its arguments and has an example that runs."""

import doctest
import inspect
import re

import pytest

import ssfm_nb as sf


def list_public_callables(name):
    "Return the public function or class `name`, and the public methods that the library defines for a class."
    value = getattr(sf, name)
    members = inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else []
    methods = [method for key, method in members if key == "__call__" or not key.startswith("_")]
    methods = [method for method in methods if method.__module__.startswith("ssfm_nb")]
    return [value, *(method for method in methods if ":meta private:" not in (inspect.getdoc(method) or ""))]


@pytest.mark.parametrize("name", sf.__all__)
def test_docstring_describes_each_argument_and_the_result(name):
    for value in list_public_callables(name):
        docstring, signature = inspect.getdoc(value) or "", inspect.signature(value)
        documented_names = re.findall(r"^    \**(\w+): ", docstring, re.MULTILINE)
        arguments = [key for key in signature.parameters if key != "self" and not key.startswith("_")]
        assert docstring and set(arguments) <= set(documented_names), value
        assert inspect.isclass(value) or signature.return_annotation is None or "\nReturns:\n" in docstring, value


@pytest.mark.slow
@pytest.mark.parametrize("name", sf.__all__)
def test_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docstring = "\n\n".join(inspect.getdoc(value) or "" for value in list_public_callables(name))
    example = doctest.DocTestParser().get_doctest(docstring, {}, name, None, None)
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(example)
    assert results.attempted and not results.failed
