# Each target sets up what it needs in a virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-large test-models lint docs bench clean
.PRECIOUS: $(VENV)/.with-%

demo: $(VENV)/.installed
	mkdir -p build/demo
	$(BIN)/ane asm fixtures/tanh.yaml -o build/demo/tanh.hwx
	$(BIN)/ane disasm build/demo/tanh.hwx
	$(BIN)/ane run build/demo/tanh.hwx --input fixtures/x.npy -o build/demo/y.npy

test: $(VENV)/.with-test
	$(BIN)/pytest -n auto --dist loadfile

test-large: $(VENV)/.with-test
	$(BIN)/pytest -m large

test-models: $(VENV)/.with-models
	$(BIN)/pytest -m models

lint: $(VENV)/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed
	$(BIN)/python docs/generate.py

# The OPENBLAS_* overrides would hold the NumPy baseline back.
bench: $(VENV)/.with-bench
	env $(addprefix -u ,$(filter OPENBLAS_%,$(.VARIABLES))) $(BIN)/python benchmarks/speed.py

clean:
	rm -rf $(VENV) build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
