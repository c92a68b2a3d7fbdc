# `make demo` and `make test` build the environments that they need inside this folder.
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda || echo .tools/bin/micromamba)
BOOTSTRAP := $(filter .tools/%,$(CONDA))
PYTHON := .conda/bin/python
# Packages in ~/.local must not shadow the environment's.
export PYTHONNOUSERSITE := 1

.PHONY: demo env lint test

demo: env
	$(PYTHON) -m dw2d3d demo --output output/demo --overwrite

test: lint .conda-pytorch3d/.ready
	.conda-pytorch3d/bin/python -m pytest -q tests/core tests/pytorch3d
	$(PYTHON) -m pytest -q --ignore tests/pytorch3d

lint: env
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

env: .conda/.installed

.conda/.installed: .conda/.ready pyproject.toml setup.py
	$(PYTHON) -m pip install --quiet --root-user-action=ignore --no-deps --no-build-isolation --editable .
	touch $@

# An environment that exists is updated in place, so that what a user added to it stays.
.conda/.ready: environment.yml
.conda-pytorch3d/.ready: tests/environment-pytorch3d.yml
.conda/.ready .conda-pytorch3d/.ready: | $(BOOTSTRAP)
	CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true $(CONDA) env \
		$(if $(wildcard $(@D)/conda-meta/history),update,create) --quiet --prefix "$(CURDIR)/$(@D)" --file $^
	touch $@

.tools/bin/micromamba:
	python3 -m pip install --quiet --upgrade --target .tools/rattler py-rattler
	PYTHONPATH=.tools/rattler python3 tools/install_micromamba.py .tools
