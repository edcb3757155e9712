"""Every notebook opens on prose, has clean stored outputs, and has a caption for each figure and table."""

import re
from pathlib import Path

import nbformat
import pytest

NOTEBOOK_DIRECTORY = Path(__file__).parents[1] / "nbs"
NOTEBOOKS = sorted(path for path in NOTEBOOK_DIRECTORY.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)


@pytest.fixture(params=NOTEBOOKS, ids=lambda path: path.stem)
def cells(request):
    return nbformat.read(request.param, 4).cells


def list_caption_labels(cell):
    "Return the labels that suit the stored outputs of `cell`: none, unless it shows a figure or a table."
    data = [output.get("data", {}) for output in cell.get("outputs", [])]
    has_figure = any("image/png" in item or "image/jpeg" in item for item in data)
    has_table = any("<table" in item.get("text/html", "") for item in data)
    return ("**Figure.** ",) * has_figure + ("**Table.** ",) * has_table


def test_notebook_opens_on_its_title_question_and_introduction(cells):
    assert re.fullmatch(r"# .+\n\n> .+", cells[0].source)
    assert cells[1].cell_type == "markdown"


def test_each_figure_and_table_is_followed_by_a_caption(cells):
    for cell, next_source in zip(cells, [each.source for each in cells[1:]] + [""], strict=True):
        labels = list_caption_labels(cell)
        assert not labels or next_source.startswith(labels), cell.source


def test_stored_outputs_hold_no_progress_warnings_or_local_paths(cells):
    for output in (output for cell in cells for output in cell.get("outputs", [])):
        text = output.get("text") or output.get("data", {}).get("text/plain", "")
        assert output.output_type != "error" and output.get("name") != "stderr", output
        assert not re.search(r"/(tmp|home|root|work)/", text), text
