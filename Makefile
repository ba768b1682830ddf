# Each target makes the environment that it needs. All that must be there is Python 3.11 or later.
PYTHON ?= python3
BENCHMARK ?= speed

.PHONY: demo test lint bench clean

demo: .venv-demo/ready
	@rm -rf build/demo
	@.venv-demo/bin/python -m scripts.demo build/demo

test: .venv/ready
	.venv/bin/pytest --numprocesses=auto

lint: .venv/ready
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

# A regular install, with compiled bytecode, as a user has it.
bench: .venv-bench/ready
	.venv-bench/bin/pip install --quiet --no-deps --force-reinstall .
	.venv-bench/bin/python -m benchmarks.$(BENCHMARK) $(OPTIONS)

clean:
	rm -rf .venv .venv-* build dist

.venv/ready: PACKAGES = --editable '.[test,lint]'
.venv-demo/ready: PACKAGES = --editable .
.venv-bench/ready: PACKAGES = . --requirement benchmarks/speed/requirements.txt
%/ready: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --disable-pip-version-check $(PACKAGES)
	@touch $@
