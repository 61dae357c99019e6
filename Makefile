PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint generated proto

demo: $(VENV)/.base
	$(BIN)/netgraph demo

test: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# What follows from the registry of ops and the public modules.
generated: $(VENV)/.test
	$(BIN)/python tools/generate_operators.py
	$(BIN)/python tools/op_stub.py
	$(BIN)/python tools/public_api.py > tests/public_api.txt

# An old protoc on purpose: its output loads on every protobuf from 4.25 on.
proto:
	$(PYTHON) -m venv build/protoc
	build/protoc/bin/pip install -q grpcio-tools==1.62.3
	build/protoc/bin/python -m grpc_tools.protoc -Inetgraph/proto=proto \
		--python_out=. --pyi_out=. proto/netgraph.proto

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	$(BIN)/python -m compileall -q netgraph  # pip leaves this out of an editable install
	touch $@

$(VENV)/.test: $(VENV)/.base
	$(BIN)/pip install -q -e '.[test]'
	touch $@
