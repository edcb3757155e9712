"""The built site and JupyterLab, in Chromium with no network. Run by `make browse`, after `make docs`."""

import ast
import functools
import http.server
import itertools
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import time
import tomllib
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[1]
SITE_DIRECTORY = ROOT / "_docs"
PAGES = sorted(
    str(path.relative_to(ROOT / "nbs").with_suffix(".html"))
    for path in ROOT.glob("nbs/**/*.ipynb")
    if ".ipynb_checkpoints" not in path.parts
)
REPOSITORY_URL = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["urls"].get("Repository", "")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        executable = shutil.which("chromium") or shutil.which("google-chrome")
        yield playwright.chromium.launch(
            executable_path=executable, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )


class QuietRequestHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def site():
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(QuietRequestHandler, directory=SITE_DIRECTORY)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def get_built_path(name):
    "Return the path of the page `name` in the site. nbdev drops the number from a file's name."
    directory, _, file = name.rpartition("/")
    return f"{directory}/{file.partition('_')[2] if file[0].isdigit() else file}".lstrip("/")


# Returns the elements whose text has a contrast ratio under 3 to 1 against its background.
LOW_CONTRAST_SCRIPT = """() => {
  const parseColor = color => [...color.match(/[\\d.]+/g).map(Number), 1];
  const getBackground = node => {
    if (!node) return [255, 255, 255];
    const rgba = parseColor(getComputedStyle(node).backgroundColor);
    return getBackground(node.parentElement).map((inherited, i) => rgba[3] * rgba[i] + (1 - rgba[3]) * inherited);
  };
  const getLuminance = rgb => [0.2126, 0.7152, 0.0722].reduce((sum, w, i) => sum + w * (rgb[i] / 255) ** 2.2, 0.05);
  const getRatio = node => getLuminance(parseColor(getComputedStyle(node).color)) / getLuminance(getBackground(node));
  return [...document.querySelectorAll("#quarto-content *")]
    .filter(node => node.checkVisibility() && [...node.childNodes].some(child => child.data?.trim()))
    .filter(node => Math.abs(Math.log(getRatio(node))) < Math.log(3))
    .map(node => node.outerHTML.slice(0, 80));
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("name", ["index", "api", "tasks/fit_sde", "experiments/double_well"])
def test_text_has_sufficient_contrast(browser, site, name, scheme):
    with browser.new_context(color_scheme=scheme) as context:
        page = context.new_page()
        page.goto(f"{site}{name}.html")
        assert page.locator(f"body.quarto-{scheme}").count() == 1 and page.evaluate(LOW_CONTRAST_SCRIPT) == []


# Returns the code that is wider than its block, and the blocks and tables that extend past the page's column.
OVERFLOW_SCRIPT = """() => {
  document.querySelectorAll("details").forEach(details => details.open = true);
  const pageRight = Math.min(innerWidth, document.querySelector("main").getBoundingClientRect().right);
  const isClipped = node => node.matches(".sourceCode") && node.scrollWidth > node.clientWidth + 1;
  return [...document.querySelectorAll("main :is(div.sourceCode, pre.sourceCode, table)")]
    .filter(node => isClipped(node) || node.getBoundingClientRect().right > pageRight + 1)
    .map(node => node.textContent.trim().slice(0, 80));
}"""


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


@functools.cache
def read_built_page(path):
    return (SITE_DIRECTORY / path).read_text()


def read_cells(name):
    return nbformat.read((ROOT / "nbs" / name).with_suffix(".ipynb"), 4).cells


@pytest.mark.parametrize("name", PAGES)
def test_page_renders_without_errors_dead_links_or_overflow(page, site, name):
    errors = []
    page.on("requestfailed", lambda request: errors.append(request.url))
    page.on("response", lambda response: response.ok or errors.append(response.url))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(site + get_built_path(name))
    assert not errors
    assert page.locator("span.math:not(:has(.katex)), .katex-error").all_inner_texts() == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("[...document.images].filter(image => !image.alt).map(image => image.src)") == []
    assert page.locator("#quarto-sidebar a.active").count() == 1
    for width in (375, 1024, 1280):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate(OVERFLOW_SCRIPT) == [], width
        assert page.evaluate("document.documentElement.scrollWidth") <= width + 1
    for link in set(page.evaluate("[...document.links].map(link => link.href)")):
        if link.startswith(site):
            path, anchor = unquote(urlsplit(link).path)[1:] or "index.html", unquote(urlsplit(link).fragment)
            assert (SITE_DIRECTORY / path).is_file() and (not anchor or f'id="{anchor}"' in read_built_page(path)), link


@pytest.mark.parametrize("name", PAGES)
def test_page_links_to_its_notebook_and_only_to_a_repository_that_is_set(name):
    html, notebook = read_built_page(get_built_path(name)), Path(name).with_suffix(".ipynb").as_posix()
    links = re.findall(r'href="([^"]*)"', re.search(r'<nav class="notebook-links".*?</nav>', html)[0])
    assert ((SITE_DIRECTORY / name).parent / links[0]).read_bytes() == (ROOT / "nbs" / notebook).read_bytes()
    expected_links = [f"{REPOSITORY_URL.rstrip('/')}/blob/main/nbs/{notebook}"] if REPOSITORY_URL else []
    assert [link for link in links if "/blob/" in link] == expected_links
    assert "<!-- repository:" not in html


def test_downloaded_notebook_runs_outside_the_checkout(page, site, tmp_path):
    page.goto(site + "settings.html")
    for link in page.locator(".notebook-links a[download]").all():
        with page.expect_download() as event:
            link.click()
        event.value.save_as(tmp_path / event.value.suggested_filename)
    command = [sys.executable, "-m", "nbconvert", "--execute", "--inplace", "804_settings.ipynb"]
    subprocess.run(command, cwd=tmp_path, check=True)


@pytest.mark.parametrize("name", PAGES)
def test_page_marks_its_captions_and_shortens_its_docstrings(name):
    html = read_built_page(get_built_path(name))
    assert html.count('class="output-caption"') == len(re.findall(r"<p><strong>(Figure|Table)\.</strong>", html))
    assert not re.search(r'<span class="co"> +(Args|Attributes|Returns|Examples):</span>', html)


def test_findings_come_first_on_the_page_and_in_its_table_of_contents():
    names = [name for name in PAGES if name.startswith("experiments/")]
    names = [name for name in names if any(re.search(r"(?m)^## Findings$", cell.source) for cell in read_cells(name))]
    assert names
    for html in (read_built_page(get_built_path(name)) for name in names):
        assert re.search(r'<section id="([^"]+)" class="level2', html)[1] == "findings"
        assert re.search(r'data-scroll-target="#([^"]+)"', html)[1] == "findings"


def test_public_name_links_to_its_entry_in_the_reference(page, site):
    page.goto(site + "plots.html")
    page.locator("main p a", has_text="sf.plot_forecast").first.click()
    expect(page.get_by_role("heading", name="plot_forecast")).to_be_in_viewport()
    assert page.url == site + "api.html#sf.plot_forecast"
    assert page.locator("main :is(h1, h2, h3) a:not(.anchorjs-link)").count() == 0


def test_wrapped_example_is_copied_as_valid_python(page, site):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(site + "api.html")
    example = page.locator('[id="sf.plot_forecast"] .code-copy-outer-scaffold').last
    example.locator("button").click()
    source = page.evaluate("navigator.clipboard.readText()")
    assert source == example.locator("code").text_content() and ast.parse(source).body


def test_next_links_follow_the_notebook_numbers():
    names = sorted(PAGES, key=lambda name: (name != "index.html", Path(name).name))
    paths = [get_built_path(name) for name in names]
    for path, expected_path in itertools.pairwise(paths):
        link = re.search(r'nav-page-next">\s*<a href="([^"]+)"', read_built_page(path))[1]
        assert urljoin(f"/{path}", link) == f"/{expected_path}"


@pytest.mark.parametrize("width", [375, 1280])
def test_sidebar_works_by_keyboard(page, site, width):
    def press_tab_until_focused(locator):
        for _ in range(30):
            page.keyboard.press("Tab")
            if locator.evaluate("node => node === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {locator}")

    page.set_viewport_size({"width": width, "height": 700})
    page.goto(site + "index.html")
    if width == 375:
        press_tab_until_focused(page.locator("button.quarto-btn-toggle"))
        page.keyboard.press("Enter")
    section = page.locator("#quarto-sidebar .sidebar-item-section").first
    toggle = section.get_by_role("button").first
    expect(toggle).to_be_visible()
    press_tab_until_focused(toggle)
    for key, is_expanded in (("Enter", True), ("Space", False), ("Space", True)):
        page.keyboard.press(key)
        expect(toggle).to_have_attribute("aria-expanded", str(is_expanded).lower())
        expect(page.locator(".collapsing")).to_have_count(0)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page).to_have_url(site + get_built_path(next(name for name in PAGES if name.startswith("brownian/"))))


@pytest.mark.parametrize(
    ("query", "expected_heading"), [("Lévy area", "Lévy area"), ("Levy area", "Lévy area"), ("fit_sde", "fit_sde")]
)
def test_search_finds_a_heading(page, site, query, expected_heading):
    page.goto(site + "index.html")
    page.locator("#quarto-search input").fill(query)
    headings = page.locator(".search-result-title, .search-result-section")
    expect(headings.filter(has_text=expected_heading).first).to_be_visible()


def read_max_error(page):
    return float(page.locator("#explore output").text_content())


def test_sliders_reduce_the_error_of_the_map(page, site):
    page.goto(site + "explore.html")
    initial_error = read_max_error(page)
    for slider in page.locator("#explore input").all():
        slider.press("End")
    assert read_max_error(page) < initial_error / 3 and page.locator("#explore circle").count() == 17


def test_sliders_match_the_figure_after_going_back(page, site):
    page.goto(site + "explore.html")
    for slider in page.locator("#explore input").all():
        slider.press("End")
    page.locator(".nav-page-next a").click()
    page.wait_for_url(lambda url: "explore" not in url)
    page.go_back(wait_until="networkidle")
    shown_html = page.locator("#explore").inner_html()
    page.locator("#explore input").first.dispatch_event("input")
    assert page.locator("#explore").inner_html() == shown_html


def test_notebook_opens_on_its_title_runs_and_shows_progress_in_jupyterlab(page, tmp_path, monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    notebook = nbformat.read(next(ROOT.glob("nbs/brownian/101_*.ipynb")), 4)
    title, question = re.fullmatch(r"# (.+)\n\n> (.+)", notebook.cells[0].source).groups()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.update(outputs=[], execution_count=None)
    fit_source = "import ssfm_nb as sf\nsf.fit_sde(sf.double_well(), 2, minutes=0.2).report"
    notebook.cells.append(nbformat.v4.new_code_cell(fit_source))
    nbformat.write(notebook, tmp_path / "chapter.ipynb")
    shutil.copy(ROOT / "settings.ini", tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    token = secrets.token_hex()
    options = f"--ip=127.0.0.1 --port={port} --no-browser --allow-root --expose-app-in-browser --LabApp.news_url=None"
    directories = {f"JUPYTER{name}_DIR": str(tmp_path / name) for name in ("_CONFIG", "_RUNTIME", "LAB_WORKSPACES")}
    command = [sys.executable, "-m", "jupyterlab", *options.split(), "--LabApp.extension_manager=readonly"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | directories | {"JUPYTER_TOKEN": token}) as server:
        try:
            while not list(tmp_path.glob("_RUNTIME/*-open.html")) and server.poll() is None:
                time.sleep(0.2)
            page.goto(f"http://127.0.0.1:{port}/lab/tree/chapter.ipynb?token={token}")
            expect(page.get_by_text("| Idle")).to_be_visible(timeout=120_000)
            for selector, source in (("h1", title), ("blockquote", question)):
                element = page.locator(".jp-Cell").first.locator(selector)
                expect(element).to_be_in_viewport()
                expect(element).to_contain_text(re.match(r"[\w ]*", source)[0].strip())  # up to any markup
            page.set_viewport_size({"width": 1200, "height": 400 * len(notebook.cells)})
            page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
            fit_cell = page.locator(".jp-CodeCell", has_text="minutes=0.2")
            expect(fit_cell).to_contain_text(re.compile(r"training +\d+%"), timeout=240_000)
            expect(fit_cell.locator("table")).to_be_visible(timeout=120_000)
            assert page.locator(".jp-RenderedImage img").count() > 0 and "Traceback" not in page.inner_text("body")
        finally:
            server.terminate()
