# Each target sets up the environment that it needs in .venv and node_modules.
PYTHON ?= python3
BIN := .venv/bin
OUT := demo-output
CAPTURES := examples/captures

.PHONY: demo test test-unit lint clean

demo: .venv/.base
	mkdir -p $(OUT)
	$(BIN)/prof2dot $(CAPTURES)/app.gprof.txt -o $(OUT)/gprof-graph.svg
	$(BIN)/prof2dot $(CAPTURES)/app.perf.txt.gz -o $(OUT)/graph.png
	$(BIN)/prof-fold $(CAPTURES)/app.perf.txt.gz | $(BIN)/flamegraph --countname ns -o $(OUT)/flame.svg
	$(BIN)/prof-chart $(CAPTURES)/app.perf.txt.gz -o $(OUT)/top.png
	$(BIN)/prof-convert $(CAPTURES)/app.perf.txt.gz -o $(OUT)/report.html
	$(BIN)/prof-top $(CAPTURES)/app.perf.txt.gz --limit 8
	$(BIN)/prof-record -o $(OUT)/fresh.svg -- $(BIN)/python -c "sorted(map(str, range(3000000)))" \
		|| echo "No fresh profile: this machine does not allow recording."
	@echo "The pictures and report.html are in $(OUT)/."

test: .venv/.test
	$(BIN)/python -m pytest -n auto --dist loadfile

test-unit: .venv/.test
	$(BIN)/python -m pytest -n auto -m "not (browser or docs or fuzz or integration or record)"

lint: .venv/.test node_modules/.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

clean:
	rm -rf .venv node_modules $(OUT)

node_modules/.installed: package-lock.json
	npm ci --silent
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	$(BIN)/python -m compileall -q proftools
	touch $@
