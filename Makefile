# Each target sets up what it needs: a virtual environment with an editable install and both engines.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

# One spec or so of each kind. ":name:" selects exactly that spec.
SAMPLE := :tanh: or :softmax: or :matmul: or :cholesky: or :axpy: or :loop_product:

.PHONY: run test lint suite bench install

run: install  ## Check a sample of the shipped suite on NumPy, JAX and Torch
	$(BIN)/ruletest run specs -n 2 -k '$(SAMPLE)'

test: install  ## Run the tests
	$(BIN)/pytest tests -n 2 --dist worksteal

lint: install  ## Check style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict ruletest backends specs reports

suite: install  ## Check the whole shipped suite at the standard level
	$(BIN)/ruletest run specs -n 2

bench: install  ## Measure speed and memory against the peers; wants an idle machine
	for name in peers chunking chains suite; do $(BIN)/python benchmarks/$$name.py || exit; done

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[jax,torch,dev]'
	touch $@
