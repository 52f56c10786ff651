PYTHON ?= python3
PYTHONS ?= python3.14 python3.15
VENV ?= .venv
TESTS ?= tests
BIN := $(VENV)/bin

.PHONY: demo test kafka soak kafka-soak fuzz lint installs bench bytecode clean

demo: $(VENV)/run.stamp
	$(BIN)/correlator run samples/price_drop/app.toml

test: $(VENV)/test.stamp bytecode
	$(BIN)/pytest -q -n 2 $(TESTS)

# Kafka's server, for the tests that need it. This takes Java and Maven.
kafka: .kafka/stamp

.kafka/stamp: tests/support/kafka.pom.xml
	rm -rf .kafka
	mvn -B -q -f $< dependency:copy-dependencies -DoutputDirectory="$(CURDIR)/.kafka"
	touch $@

soak: $(VENV)/test.stamp
	$(BIN)/python tests/soak.py --kills 1000

kafka-soak: $(VENV)/test.stamp bytecode kafka
	$(BIN)/python tests/kafka_soak.py --kills 100 --broker-kills 10

# Where atheris has no wheel and cannot be built, the fuzzing goes unguided.
fuzz: $(VENV)/test.stamp
	-$(BIN)/pip install -q --disable-pip-version-check atheris
	$(BIN)/python tests/fuzz.py

# mypy and import-linter need the installed shape, so the package is built afresh for them.
lint: $(VENV)/lint.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(BIN)/pip install -q --no-deps --target build/installed .
	cd build/installed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache correlator
	cd build/installed && ../../$(BIN)/lint-imports --no-cache ../../pyproject.toml
	$(BIN)/python tests/installing.py

# What lint tries with a wheel on one Python: on each, from git too, and with the oldest dependencies.
installs: $(VENV)/lint.stamp
	$(BIN)/python tests/installing.py --git --lowest $(PYTHONS)

bench: $(VENV)/bench.stamp bytecode
	$(BIN)/python benchmarks/run.py

# As pip does on install. Where Python may not write bytecode, each process would compile anew.
bytecode: $(VENV)/run.stamp
	$(BIN)/python -m compileall -q api console contexts adapters persistence memstore runtime

clean:
	rm -rf .venv* .kafka build *.egg-info

$(VENV)/run.stamp: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --disable-pip-version-check -e .
	touch $@

$(VENV)/test.stamp $(VENV)/lint.stamp $(VENV)/bench.stamp $(VENV)/ray.stamp: $(VENV)/%.stamp: $(VENV)/run.stamp
	$(BIN)/pip install -q --disable-pip-version-check -e ".[$*]"
	touch $@
