"""The stored reference page is what the current docstrings generate, and `help()` shows the options of every fit."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from docstring_parser.google import parse
from test_reference import list_public_callables

import ssfm_nb as sf
from ssfm_nb.tasks.fit import DEFAULT_OPTIONS, FitOptions, document_fit_options

*SETUP_CELLS, REFERENCE_CELL = nbformat.read(Path(__file__).parents[1] / "nbs" / "801_api.ipynb", 4).cells


@pytest.fixture(scope="module")
def reference():
    "The Markdown that the notebook generates from the current docstrings."
    namespace = {}
    for cell in SETUP_CELLS:
        if cell.source.startswith("#| hide"):
            exec(cell.source, namespace)
    return namespace["format_reference"]()


def test_stored_reference_matches_the_docstrings(reference):
    assert REFERENCE_CELL.outputs[0].data["text/markdown"] == reference, "run `make refresh NAME=api`"


def test_each_public_name_and_method_has_one_anchor(reference):
    anchors = re.findall(r"\{#sf\.([\w.]+)\}", reference)
    assert len(set(anchors)) == len(anchors) == sum(len(list_public_callables(name)) for name in sf.__all__)
    assert set(sf.__all__) <= set(anchors)


@pytest.mark.parametrize("name", sf.__all__)
def test_reference_holds_every_line_of_the_docstring_and_no_prompt(name, reference):
    def remove_punctuation(text):
        return re.sub(r"\W", "", text)

    reference_text = remove_punctuation(reference)
    for value in list_public_callables(name):
        for line in (inspect.getdoc(value) or "").splitlines():
            if not re.match(r"(Args|Examples):$|    \*\*options: ", line):
                assert remove_punctuation(line) in reference_text, line
    assert ">>> " not in reference


@pytest.mark.parametrize(
    ("docstring", "expected_names"),
    [
        ("Fit.", []),
        ("Fit.\n\nReturns:\n    A model.", []),
        ("Fit.\n\nArgs:\n    data: An array.", ["data"]),
        ("Fit.\n\nArgs:\n    data: An array.\n\nReturns:\n    A model.\n\nExamples:\n    >>> 1\n    1", ["data"]),
    ],
)
def test_fit_options_end_the_args_section(docstring, expected_names):
    def fit_data(data, **options): ...

    fit_data.__doc__ = docstring
    parsed = parse(document_fit_options(fit_data).__doc__)
    assert [entry.arg_name for entry in parsed.params] == [*expected_names, "**options", *FitOptions.__annotations__]
    assert bool(parsed.returns) == ("Returns:" in docstring) and bool(parsed.examples) == ("Examples:" in docstring)
    assert list(inspect.signature(fit_data).parameters) == ["data", *DEFAULT_OPTIONS]


def test_public_names_are_listed_and_documented():
    assert sorted(sf.__all__) == dir(sf) and all(getattr(sf, name).__doc__ for name in sf.__all__)


def test_package_imports_its_dependencies_lazily():
    script = """
import sys, ssfm_nb as sf
assert "jax" not in sys.modules
sf.load, sf.fit_sde, sf.fit_samples, sf.fit_series
print(*{name.split(".")[0] for name in sys.modules})
"""
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"nbdev", "fastcore", "mdtraj", "pooch", "matplotlib", "pandas", "torch"} & set(modules)
