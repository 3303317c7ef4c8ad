# The version in .python-version, or else the system's own, as on a board.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
BIN := .venv/bin
UV := $(BIN)/uv --quiet --system-certs
PYTEST := pytest -q -n 2 --dist loadfile
# uv compiles nothing ahead, so without a cache every test's process would compile PyTorch anew.
unexport PYTHONDONTWRITEBYTECODE
# A strict editable install links each file, so a file added or removed needs a new one.
FILES := $(shell find sdk runtime targets training converters -type f -not -name '*.pyc' | sort | cksum | cut -d' ' -f1)

.PHONY: demo test lint wheel models test-models test-oldest test-recipes test-arm test-wheel test-git

demo: .venv/base-$(FILES)
	@$(BIN)/edgecap demo
	@$(MAKE) -s .venv/siglip-$(FILES) 2>/dev/null || true  # if it fails, the next line says so
	@$(BIN)/edgecap demo --beside siglip

test: .venv/dev-$(FILES)
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST)

# What runs on a board, from the wheel, with a Jetson's Python and numpy and the PyAV that it gets.
WORKSTATION_TESTS := converters released training sdk/adapt sdk/towers sdk/test_stopping.py \
	runtime/engines/test_weights.py sdk/service/test_openapi.py sdk/service/test_page.py
test-oldest: wheel build/oldest/bin/python
	$(UV) pip install -p build/oldest --reinstall-package edgecap "$$(ls dist/*.whl)[test]" 'numpy<2'
	OMP_NUM_THREADS=1 build/oldest/bin/$(PYTEST) $(WORKSTATION_TESTS:%=--ignore tests/%)

lint: .venv/dev-$(FILES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p edgecap
	$(BIN)/lint-imports

# Replaces the built-in models, in about five hours of one core. WORK keeps its progress.
WORK ?= $(DATA)/models
models: .venv/dev-$(FILES)
	$(if $(DATA),,$(error name the folder of the manifests: make models DATA=folder))
	mkdir -p $(WORK)
	$(MAKE) -C $(WORK) -f $(CURDIR)/recipes/Makefile DATA=$(abspath $(DATA)) PYTHON=$(abspath $(BIN))/python

# The same steps on a few photographs. Like the real run, it needs DETR and SigLIP from their hub.
TOY := $(CURDIR)/build/toy
TOY_SIZE := $(foreach mode,objects teacher student reward,$(mode).schedule.epochs=1 \
	$(mode).schedule.steps_per_epoch=8 $(mode).schedule.batch_size=8) reward.draws=64 reward.landmarks=32 \
	objects.views=64
test-models: .venv/dev-$(FILES)
	rm -rf $(TOY)
	$(BIN)/python recipes/toy_data.py $(TOY)
	OMP_NUM_THREADS=1 $(MAKE) -j2 models DATA=$(TOY) OUT=$(TOY)/out SET="$(TOY_SIZE)" MEASURED=4 NAMES=8
	cd $(TOY)/models && $(abspath $(BIN))/python $(CURDIR)/recipes/train_trunks.py $(TOY)/out \
		--teacher runs/siglip/objects/best --minutes 0.01 --batch-size 8 --out trunks
	for bundle in $(TOY)/out/*/onnx $(TOY)/out/*/tflite; do $(BIN)/edgecap demo --model $$bundle || exit; done

# Built by way of a source archive, so that no leftover of an earlier build gets in.
wheel: .venv/dev-$(FILES)
	rm -rf dist
	$(BIN)/pyproject-build --quiet
	@test $$(cat dist/*.whl | wc -c) -le 60000000 || { echo "the wheel is over 60 MB"; exit 1; }

test-recipes: .venv/dev-$(FILES)
	$(BIN)/python scripts/check_recipes.py

test-arm: wheel
	$(BIN)/python scripts/check_arm.py dist/*.whl $(ARM)

test-wheel: wheel
	PYTHON=$(PYTHON) scripts/check_install.sh dist/*.whl

# Installs what is committed, as `pip install git+...` does.
test-git:
	PYTHON=$(PYTHON) scripts/check_install.sh "git+file://$(CURDIR)"

build/oldest/bin/python:
	micromamba create -qy -p $(CURDIR)/build/oldest -c conda-forge python=3.10

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info >= (3, 15))' || \
		{ echo "ONNX Runtime has no build for Python 3.15 yet; install Python 3.14"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/base-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e . --config-settings editable_mode=strict
	@touch $@

.venv/siglip-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[siglip]' --config-settings editable_mode=strict
	@touch $@

.venv/dev-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q --upgrade pip uv
	$(UV) pip install -p .venv -e '.[dev]' 'litert-torch>=0.10' --reinstall-package edgecap \
		--config-settings-package edgecap:editable_mode=strict
	@touch $@
