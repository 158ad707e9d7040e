PYTHON ?= python3
BIN := .venv/bin
EXAMPLES := schemas/dblp.yaml schemas/library.yaml schemas/shop.yaml

.PHONY: demo test generated

demo: .venv/installed
	$(BIN)/hgcompile build schemas/shop.yaml
	$(BIN)/hgcompile ops schemas/shop.yaml --target customer
	rm -rf runs/demo
	$(BIN)/hgcompile train schemas/churn.yaml --out runs/demo
	$(BIN)/hgcompile predict runs/demo --out runs/demo/predictions.csv
	head -n 5 runs/demo/predictions.csv

test: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(CC) -std=gnu11 -march=native -Wall -Wextra -Werror -fsyntax-only hgcompile/runtime/kernels/native/*.c
	$(BIN)/hgcompile build --check $(EXAMPLES)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

generated: .venv/installed
	$(BIN)/hgcompile build $(EXAMPLES)

# torch goes first and alone, so that no other package pulls in a different build of it.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile $$(grep -o 'torch==[0-9.]*' pyproject.toml)
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@
