# Each target sets up what it needs: a virtual environment with an editable install and both engines.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
LOWEST ?= build/lowest
NEWEST ?= build/newest
PARTS := build/suite-sample

# One spec or so of each kind. ":name:" selects exactly that spec.
SAMPLE := :tanh: or :softmax: or :matmul: or :cholesky: or :axpy: or :loop_product:

# These reach every dependency and both engines, and rely on no behaviour of one release.
PORTABLE := tests/audit tests/compat tests/domains tests/examine tests/spec tests/runner/test_accept.py tests/runner/test_plugin.py
PORTABLE_BACKENDS := $(addprefix tests/backends/test_,blindness.py install*.py internals*.py releases.py without_rules.py)

.PHONY: run test test-slow test-sample test-lowest test-newest lint suite suite-sample suite-newest bench install install-newest

run: install  ## Check a sample of the shipped suite on NumPy, JAX and Torch
	$(BIN)/ruletest run specs -n 2 -k '$(SAMPLE)'

test: install  ## Run the quick tests
	$(BIN)/pytest tests -n 2 --dist worksteal -m 'not (medium or slow)'

test-slow: install  ## Run all the other tests: the browser, the labelled rules, crashes, mutants and example projects
	$(BIN)/pytest tests -n 2 --dist worksteal -m 'medium or slow'

test-sample: install  ## The same, but each slow test on a quarter of its cases, which rotates with the commit
	$(BIN)/pytest tests -n 2 --dist worksteal -m 'medium or slow' --sample "$$(git rev-parse HEAD)"

test-lowest:  ## Run the portable tests on the lowest version of every dependency, in an environment of their own
	test -x $(LOWEST)/bin/python || $(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet --disable-pip-version-check -r constraints-lowest.txt -e '.[jax,torch]'
	$(LOWEST)/bin/python -m pytest $(PORTABLE) $(PORTABLE_BACKENDS) -m 'not slow'

test-newest: install-newest  ## Run those, and all that pin the engines, on the newest version of every dependency
	$(NEWEST)/bin/python -m pytest $(PORTABLE) tests/backends tests/findings -m 'not slow'

lint: install  ## Check style, the direction of imports, and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict ruletest backends specs reports .ci/select_specs.py

suite: install  ## Check the whole shipped suite at the standard level
	$(BIN)/ruletest run specs -n 2

# A backend that fails does not stop the others, so that the merged report shows every problem.
suite-sample: install  ## Check the changed specs and a sample of the others on each engine
	rm -rf $(PARTS)
	status=0; \
	for engine in numpy torch jax; do \
	    chosen=$$($(BIN)/python .ci/select_specs.py $$engine) && \
	    $(BIN)/ruletest run specs -n 2 --backend $$engine -k "$$chosen" --out $(PARTS)/$$engine || status=1; \
	done; \
	$(BIN)/ruletest merge $(PARTS)/numpy $(PARTS)/torch $(PARTS)/jax >/dev/null && exit $$status

suite-newest: install-newest  ## Check the built-ins of the newest engines at the quick level
	$(NEWEST)/bin/ruletest run specs --backend torch --backend jax -k native --level quick

bench: install  ## Measure speed and memory against the peers; wants an idle machine
	for name in peers kernels audit models chunking chains suite; do $(BIN)/python benchmarks/$$name.py || exit; done
	$(BIN)/torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 benchmarks/ranks.py

install: $(INSTALLED)

# pip gives only the releases that the environment's Python can run, so set PYTHON to a recent one.
install-newest:
	test -x $(NEWEST)/bin/python || $(PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/python -m pip install --quiet --disable-pip-version-check --upgrade --upgrade-strategy eager -e '.[jax,torch]'
	$(NEWEST)/bin/python -m pip freeze | grep -E '^(jax|numpy|torch)=='

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[jax,torch,dev]'
	touch $@
