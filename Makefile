# Builds and the virtual environment live outside the checkout, so that every clone shares them.
export CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/perdure
export CARGO_TARGET_DIR ?= $(CACHE)/target
export VIRTUAL_ENV := $(CACHE)/venv
export PATH := $(VIRTUAL_ENV)/bin:$(PATH)
# The tests start thousands of Python processes, each of which would otherwise compile the package again.
unexport PYTHONDONTWRITEBYTECODE

# The examples that use other libraries are killed and resumed by test-pythons, from the wheel and on its last Python.
EXAMPLES := tests/integrations/test_agent_examples.py tests/integrations/test_django_example.py

.PHONY: demo docs test lint format develop install-mysql test-upgrade test-pythons test-install test-models
.PHONY: bench bench-retriever soak soak-simulation soak-storm

# Without --skip-install, maturin would install the whole `dev` group.
demo: $(VIRTUAL_ENV)
	@pip install --quiet 'maturin>=1.9.4,<2'
	@scripts/with-progress "Building Perdure's core, which takes a few minutes the first time" \
		maturin develop --skip-install
	@PYTHONPATH=python python -m perdure demo

# Builds the manual in site/. A broken link or an unknown name in the reference fails it.
docs: $(VIRTUAL_ENV)
	pip install --quiet --group docs
	zensical build --strict --clean

test: develop
	cargo test --lib
	scripts/with-servers pytest -n 3 --dist worksteal --ignore tests/upgrade $(addprefix --ignore ,$(EXAMPLES))

# Each release writes runs, and today's code finishes them. No public name of a release may have gone.
test-upgrade: export PERDURE_RELEASES := $(CACHE)/releases
test-upgrade: develop
	scripts/build-releases
	pytest -n 3 --dist loadgroup tests/upgrade

# The core tests on the oldest and the newest Python, from one wheel. The servers' clients are in Rust, so their
# cases would show nothing new. Nor would the three longest crash trials, beside the shorter ones that kill.
PYTHONS ?= 3.10 3.14
TESTS ?= $(addprefix tests/,api formats llm runtime testing values workflows) \
	-k 'not postgres and not mariadb and not under_sigkill and not no_crash_repeats_a_recorded_model_call \
	and not (every_kind_of_step and kill)'
test-pythons: develop
	rm -rf $(CACHE)/wheel
	maturin build --quiet --auditwheel skip --compression-method stored --out $(CACHE)/wheel
	set -e; for version in $(PYTHONS); do \
		scripts/python-env $$version; \
		export VIRTUAL_ENV=$(CACHE)/venv-$$version PATH="$(CACHE)/venv-$$version/bin:$$PATH"; \
		pip install --quiet --force-reinstall --no-deps $(CACHE)/wheel/*.whl; \
		pytest -n 3 --dist worksteal $(TESTS); \
	done; \
	pytest -n 2 $(EXAMPLES)

lint: develop
	cargo fmt --check
	cargo clippy --all-targets --features python -- -D warnings
	ruff check
	ruff format --check
	lint-imports --no-cache
	mypy
	python -m mypy.stubtest perdure._core

format: $(VIRTUAL_ENV)
	cargo fmt
	ruff check --fix-only
	ruff format

develop: $(VIRTUAL_ENV)
	pip install --quiet --group dev
	maturin develop --quiet

install-mysql:
	scripts/install-mysql

# Runs the clients, the retriever and the agents against a real, small model.
test-models: export PERDURE_MODEL_SERVER ?= ../shared/tools/local-model/serve
test-models: develop
	scripts/with-local-model pytest tests/models/test_local_*.py

soak: soak-simulation soak-storm

soak-simulation:
	PERDURE_SCHEDULES=100000 cargo test --lib --config profile.dev.package.perdure.opt-level=2 the_promises_hold

# Workers are killed 1,000 times on each database. STORM takes options, such as `--targets mysql --seed 7` or `--help`.
# It uses a release build, since a debug build is slow to read the large results.
soak-storm: $(VIRTUAL_ENV)
	pip install --quiet --group dev
	maturin develop --quiet --release
	PYTHONPATH=tests python -m storm $(STORM)

# A release build beside the peers, in an environment of its own.
bench: BENCH := $(CACHE)/bench-venv
bench:
	test -d $(BENCH) || python3 -m venv $(BENCH)
	$(BENCH)/bin/pip install --quiet --requirement benches/requirements.txt .
	scripts/install-temporal
	PYTHONPATH=tests $(BENCH)/bin/python benches/compare.py --chart docs/performance.png
	PYTHONPATH=tests $(BENCH)/bin/python benches/growth.py
	PYTHONPATH=tests $(BENCH)/bin/python benches/scale.py
	PYTHONPATH=tests $(BENCH)/bin/python benches/service.py

bench-retriever: develop
	PYTHONPATH=tests python benches/catalogue.py
	PYTHONPATH=tests python benches/filters.py

# Installs from a built wheel and from this repository's git URL, and runs the README and the demo from each.
test-install: develop
	scripts/test-install

$(VIRTUAL_ENV):
	@python3 -m venv $@ && $@/bin/pip install --quiet --upgrade pip || { rm -rf $@; exit 1; }
