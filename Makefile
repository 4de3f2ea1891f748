# Each target sets up what it needs in .venv, at the versions in requirements.lock.

PYTHON ?= python3
INSTALL = .venv/bin/uv pip install --quiet --python .venv --compile-bytecode --constraint requirements.lock

.PHONY: demo test bench check soak lock

demo: .venv/bin/uv
ifdef PHOTO
	$(INSTALL) --editable '.[demo]'
	.venv/bin/ndfuse demo $(PHOTO)
else
	$(INSTALL) --editable .
	.venv/bin/python tools/demo.py examples/cavity.py
endif

test: .venv/bin/uv
	$(INSTALL) --editable . --group test
	.venv/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

bench: .venv/bin/uv
	$(INSTALL) --editable .
	.venv/bin/ndfuse bench

check: .venv/bin/uv
	$(INSTALL) --editable . --group ci
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports
	NO_MKDOCS_2_WARNING=1 .venv/bin/mkdocs build --strict --quiet

soak: .venv/bin/uv
	$(INSTALL) --editable . --group test
	.venv/bin/python tools/soak.py

lock: .venv/bin/uv
	.venv/bin/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra demo --extra plot --group ci pyproject.toml --output-file requirements.lock

.venv/bin/uv:
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet uv
