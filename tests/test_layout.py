"""Imports run in one direction, and the notebooks form one numbered sequence."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

from ssfm_nb.serialization.format import TYPES, import_type

TOP = Path(__file__).parents[1]
# A package imports only from earlier rows. `serialization` names the model classes by their tags and imports none,
# so it precedes `tasks`, which saves through it.
LAYERS = [
    {"base"},
    {"nets"},
    {"training"},
    {"metrics", "data"},
    {"brownian"},
    {"sde"},
    {"ssfm", "nsf"},
    {"serialization"},
    {"tasks"},
    {"inference"},
    {"plots", "settings"},
    {"cli"},
    {"__init__"},
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}


def list_imports(source, package):
    "Return the dotted name, below ssfm_nb, of everything that `source` imports from the library."
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return [name.partition(".")[2] for name in names if name.partition(".")[0] == "ssfm_nb"]


def find_upward_imports(source, owner):
    targets = (name.partition(".")[0] for name in list_imports(source, f"ssfm_nb.{owner}"))
    return [target for target in targets if target != owner and LEVELS.get(target, len(LAYERS)) >= LEVELS[owner]]


@pytest.mark.parametrize(
    "source",
    [
        "from ..tasks.fit import Fit",
        "from .. import nsf",
        "def f():\n    from ssfm_nb.tasks.fit import Fit",
        "import ssfm_nb.nsf.kernel",
        "import ssfm_nb as sf",
        "from ssfm_nb import fit_sde",
    ],
)
def test_each_form_of_upward_import_is_detected(source):
    assert find_upward_imports(source, "ssfm")


def test_imports_run_in_one_direction():
    for file in TOP.glob("ssfm_nb/*/*.py"):
        assert not find_upward_imports(file.read_text(), file.parent.name), file
    for name in ("plots", "settings", "cli"):
        targets = {
            each.partition(".")[0] for each in list_imports((TOP / "ssfm_nb" / f"{name}.py").read_text(), "ssfm_nb")
        }
        assert max(LEVELS[target] for target in targets) < LEVELS[name]


def test_the_methods_import_no_files_units_or_checkpoints():
    for file in (*TOP.glob("ssfm_nb/ssfm/*.py"), *TOP.glob("ssfm_nb/nsf/*.py")):
        names = list_imports(file.read_text(), f"ssfm_nb.{file.parent.name}")
        assert not [name for name in names if name.startswith(("base.files", "base.normalizer", "training.check"))], (
            file
        )


def test_the_sidebar_lists_the_notebooks_in_the_order_of_their_numbers():
    notebooks = [file for file in TOP.glob("nbs/**/[0-9]*.ipynb") if ".ipynb_checkpoints" not in file.parts]
    patterns = re.findall(r"[\w/*\[\]-]+\.ipynb", (TOP / "_quarto.yml").read_text())
    listed = [file for pattern in patterns for file in sorted((TOP / "nbs").glob(pattern)) if file.stem != "index"]
    assert listed == sorted(notebooks, key=lambda file: file.name)
    assert len({file.name[:3] for file in notebooks}) == len(notebooks)


def test_each_type_tag_names_a_class():
    assert [import_type(tag).__name__ for tag in TYPES] == [path.rpartition(".")[2] for path in TYPES.values()]
