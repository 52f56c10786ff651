PYTHON ?= python3
PYTHONS ?= python3.11 python3.12 python3.13
BIN := .venv/bin

.PHONY: demo test soak fuzz lint installs bench bytecode clean

demo: .venv/run.stamp
	$(BIN)/correlator run samples/price_drop/app.toml

test: .venv/test.stamp bytecode
	$(BIN)/pytest -q -n 2

soak: .venv/test.stamp
	$(BIN)/python tests/soak.py --kills 1000

# Where atheris has no wheel and cannot be built, the fuzzing goes unguided.
fuzz: .venv/test.stamp
	-$(BIN)/pip install -q --disable-pip-version-check atheris
	$(BIN)/python tests/fuzz.py

# mypy and import-linter need the installed shape, so the package is built afresh for them.
lint: .venv/lint.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(BIN)/pip install -q --no-deps --target build/installed .
	cd build/installed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache correlator
	cd build/installed && ../../$(BIN)/lint-imports --no-cache --config ../../pyproject.toml
	$(BIN)/python tests/installing.py

# What lint tries with a wheel on one Python: on each, from git too, and with the oldest dependencies.
installs: .venv/lint.stamp
	$(BIN)/python tests/installing.py --git --lowest $(PYTHONS)

bench: .venv/bench.stamp bytecode
	$(BIN)/python benchmarks/run.py

# As pip does on install. Where Python may not write bytecode, each process would compile anew.
bytecode: .venv/run.stamp
	$(BIN)/python -m compileall -q api console contexts adapters persistence memstore runtime

clean:
	rm -rf .venv build *.egg-info

.venv/run.stamp: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check -e .
	touch $@

.venv/test.stamp .venv/lint.stamp .venv/bench.stamp .venv/ray.stamp: .venv/%.stamp: .venv/run.stamp
	$(BIN)/pip install -q --disable-pip-version-check -e ".[$*]"
	touch $@
