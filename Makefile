# Each target sets up what it needs in .venv, at the versions in tested-versions.txt.
PYTHON ?= python3
# On an NVIDIA GPU, add cuda, or cuda12 for an older card or driver: make lab EXTRAS=dev,molecules,cuda
EXTRAS ?= dev,molecules
SCALE ?= auto

export PATH := $(CURDIR)/.venv/bin:$(PATH)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint tested-versions.txt --editable
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
TOOLS := .venv/installed-$(EXTRAS)

.PHONY: demo test test-all lab docs browse benchmark experiment refresh export lint

demo: .venv/installed
	$(BIN)/ssfm-nb demo --out out/demo

test: $(TOOLS)
	$(PYTEST) -m 'not slow'

# Adds the experiments' smoke runs, fits on awkward input, and each kind of model under faults and on several devices.
test-all: test
	$(PYTEST) -m slow

lab: $(TOOLS)
	$(BIN)/jupyter lab nbs

# The site goes to _docs/, and README.md is made from nbs/index.ipynb.
docs: $(TOOLS) .venv/katex
	@command -v quarto >/dev/null || { echo "The site needs Quarto: https://quarto.org/docs/get-started/"; exit 1; }
	$(BIN)/nbdev-docs
	$(BIN)/nbdev-readme
	@# Quarto gives any page with an HTML output two scripts from the network. They serve widgets, and we have none.
	perl -0pi -e 's#<script[^>]*(jquery|requirejs)\@[^>]*></script>|<script[^>]*>define\(.jquery.*?</script>##g' _docs/*.html _docs/*/*.html
	rm -rf index_files _docs/katex && mkdir _docs/katex
	cp -R .venv/katex/LICENSE $(addprefix .venv/katex/dist/,katex.min.js katex.min.css fonts) _docs/katex/
	@# The original notebooks, which the pages offer for download.
	mkdir _docs/notebooks && cp settings.ini _docs/notebooks/
	cd nbs && tar -cf - *.ipynb */*.ipynb | tar -xf - -C ../_docs/notebooks

# The site carries its own KaTeX, so that it needs no network.
.venv/katex: | $(BIN)/python
	@command -v npm >/dev/null || { echo "The site needs npm, to fetch KaTeX: https://nodejs.org/"; exit 1; }
	cd .venv && tar -xzf $$(npm pack --silent katex@0.16.22) && mv package katex

# Checks the built site, and a notebook in JupyterLab, with Chromium.
browse: $(TOOLS)
	$(BIN)/pytest tests/site_checks.py --numprocesses 2

benchmark:
	$(MAKE) experiment NAME=benchmark
	$(MAKE) experiment NAME=interfaces

# make experiment NAME=double_well SCALE=cpu leaves the executed notebook in out/.
experiment: $(TOOLS)
	@test -f nbs/experiments/???_$(NAME).ipynb || { echo "Set NAME to one of:" $$(ls nbs/experiments | sed -n 's/^..._\(.*\).ipynb/\1/p'); exit 1; }
	SSFM_SCALE=$(SCALE) $(BIN)/jupyter nbconvert --to notebook --execute nbs/experiments/???_$(NAME).ipynb \
		--output-dir $${SSFM_OUT:-out} --output $(NAME)-$(SCALE)

# make refresh NAME=legendre (or 101, or 101_legendre) stores the outputs that the site shows in the notebook.
refresh: NOTEBOOK = $(wildcard $(foreach name,$(NAME) ???_$(NAME) $(NAME)_*,nbs/$(name).ipynb nbs/*/$(name).ipynb))
refresh: $(TOOLS)
	@test $(words $(NOTEBOOK)) = 1 || { echo "NAME must be the name or number of one notebook; NAME=$(NAME) matches: $(or $(NOTEBOOK),none)"; exit 1; }
	SSFM_SCALE=cpu TQDM_DISABLE=1 $(BIN)/nbdev-test --save $(NOTEBOOK)
	$(BIN)/nbdev-clean --fname $(NOTEBOOK)

# After editing a notebook.
export: $(TOOLS)
	$(BIN)/ruff format --quiet
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-export

lint: $(TOOLS)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ssfm_nb needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml tested-versions.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

$(TOOLS): pyproject.toml tested-versions.txt | $(BIN)/python
	$(INSTALL) '.[$(EXTRAS)]'
	@touch $@ .venv/installed
