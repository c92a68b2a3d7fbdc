# `make demo` and `make test` build the environments that they need inside this folder.
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda || echo .tools/bin/micromamba)
BOOTSTRAP := $(filter .tools/%,$(CONDA))
PYTHON := .conda/bin/python
# Packages in ~/.local must not shadow the environment's.
export PYTHONNOUSERSITE := 1

# CUDA=1 or CUDA=0 overrides this. conda-forge has CUDA builds of Detectron2 only for x86-64.
GPU := $(shell test "$$(uname -m)" = x86_64 && nvidia-smi -L 2>/dev/null | grep -q '^GPU ' && echo 1)
CUDA := $(if $(GPU)$(wildcard .conda/.ready-cuda),1,0)
READY := .conda/.ready$(if $(filter 1,$(CUDA)),-cuda)

.PHONY: demo env lint test test-kernels test-pytorch3d

demo: env
	$(PYTHON) -m dw2d3d demo --output output/demo --overwrite

# Most tests cannot keep several cores busy, so they run side by side on one thread each.
test: export OMP_NUM_THREADS := 1
test: .conda/.triton .conda-pytorch3d/.ready
	$(MAKE) --jobs 2 --output-sync --no-print-directory lint test-kernels test-pytorch3d
	$(PYTHON) -m pytest -q -n logical --maxprocesses 4 --dist worksteal \
		--ignore tests/kernels --ignore tests/pytorch3d

# Triton reads TRITON_INTERPRET as it defines a kernel, so these need a process of their own.
test-kernels: .conda/.triton
	CUDA_VISIBLE_DEVICES= TRITON_INTERPRET=1 $(PYTHON) -m pytest -q tests/kernels
	$(if $(GPU),$(PYTHON) -m pytest -q tests/kernels)

test-pytorch3d: .conda-pytorch3d/.ready
	.conda-pytorch3d/bin/python -m pytest -q tests/core tests/pytorch3d

lint: env
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	.conda/bin/lint-imports --no-cache

env: .conda/.installed

PIP_INSTALL := $(PYTHON) -m pip install --quiet --root-user-action=ignore --no-deps

.conda/.installed: $(READY) pyproject.toml setup.py
	$(PIP_INSTALL) --no-build-isolation --editable .
	touch $@

# Its interpreter and its compiler need no GPU. A CUDA build of PyTorch has brought it already.
.conda/.triton: .conda/.installed
	$(PIP_INSTALL) triton==3.6.0
	touch $@

# An environment that exists is updated in place, so that what a user added to it stays.
SOLVE = CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true $(CONDA) env \
	$(if $(wildcard $(@D)/conda-meta/history),update,create) --quiet --prefix "$(CURDIR)/$(@D)" --file

.conda/.ready: environment.yml
.conda-pytorch3d/.ready: tests/environment-pytorch3d.yml
.conda/.ready .conda-pytorch3d/.ready: | $(BOOTSTRAP)
	$(SOLVE) $^
	touch $@

# Triton and Inductor look for gcc, g++ and ptxas on PATH. Python runs this line as it starts, so
# they find the environment's own even if it is not activated. For the newest GPUs, Triton wants
# ptxas under another name, which conda-forge does not give it.
FIND_COMPILERS := import os, sys; \
	os.environ["PATH"] = sys.prefix + "/bin:" + os.environ.get("PATH", os.defpath); \
	os.environ.setdefault("TRITON_PTXAS_BLACKWELL_PATH", sys.prefix + "/bin/ptxas")
SITE_PACKAGES := $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("purelib"))'

# The two files are joined, since not every conda takes more than one.
.conda/.ready-cuda: environment.yml environment-cuda.yml | $(BOOTSTRAP)
	mkdir -p .tools
	{ cat environment.yml; sed '1,/^dependencies:/d' environment-cuda.yml; } > .tools/environment.yml
	$(if $(GPU),,CONDA_OVERRIDE_CUDA=12.9) $(SOLVE) .tools/environment.yml
	echo '$(FIND_COMPILERS)' > "$$($(SITE_PACKAGES))/dw2d3d_compilers.pth"
	touch $@

.tools/bin/micromamba:
	python3 -m pip install --quiet --upgrade --target .tools/rattler py-rattler
	PYTHONPATH=.tools/rattler python3 tools/install_micromamba.py .tools
