# Every target sets up what it needs, in $(VENV). Set PYTHON to choose the interpreter.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := pyproject.toml setup.py $(wildcard src/*/*.* src/*/*/* lamport_core/include/*)
LOGS ?= examples/atlasmart.jsonl
# Containers often set it, and then each process that a test starts compiles the package again.
unexport PYTHONDONTWRITEBYTECODE

C_FLAGS := -std=c11 -O2 -g -Wall -Wextra -Werror -Isrc/core
C_TEST := $(C_FLAGS) -pthread tests/c/headers.c
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
C_SEEDS := $(sort $(wildcard tests/c/seeds/*))

.PHONY: run test test-slow test-postgres test-browser bench bench-logs bench-diagram bench-groups bench-locks bench-waiters bench-replicas contention contention-figures contention-check bench-check lint test-c fuzz simulate chaos test-aarch64 test-aarch64-python test-windows check-msvc test-wheel test-newest check-test-wheels clean

run: $(VENV)/.built
	@$(BIN)/lamport order $(LOGS)

# Many tests wait on servers and timers, so more of them run at once than there are cores.
test: $(VENV)/.built $(VENV)/.extra-test $(VENV)/.group-test-optional
	LAMPORT_NEEDS_OPTIONAL=1 $(BIN)/pytest -n 6 --dist worksteal -p no:benchmark $(ARGS)

test-slow: $(VENV)/.built $(VENV)/.extra-test $(VENV)/.group-test-optional
	LAMPORT_NEEDS_OPTIONAL=1 $(BIN)/pytest -n 4 --dist worksteal -p no:benchmark -m slow $(ARGS)

# Needs Debian's `chromium` and `firefox-esr`, or what LAMPORT_CHROMIUM and LAMPORT_FIREFOX name.
test-browser: $(VENV)/.built $(VENV)/.extra-test $(VENV)/.group-test-browser
	$(BIN)/pytest -p no:benchmark -m browser tests/trace/views/test_page_in_*.py $(ARGS)

# SAVE=name keeps the run, and COMPARE=name sets it against one that was kept.
SAVE ?= latest
bench: $(VENV)/.built $(VENV)/.extra-bench
	@mkdir -p .benchmarks
	$(if $(COMPARE),@ls .benchmarks/$(COMPARE).json)
	$(BIN)/pytest benchmarks/calls/test_speed.py -q --benchmark-json=.benchmarks/.running $(ARGS)
	@$(BIN)/python benchmarks/calls/table.py .benchmarks/.running $(COMPARE:%=.benchmarks/%.json)
	@mv .benchmarks/.running .benchmarks/$(SAVE).json
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/start_up.py
	$(BIN)/python benchmarks/services.py
	$(BIN)/python benchmarks/c_api.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/span_exports.py

# FREE_THREADED=python3.14t adds that interpreter's threads.
# contention-figures rewrites the figures and images of docs/reference/contention.md.
contention contention-figures: $(VENV)/.built $(VENV)/.extra-contention
	$(if $(FREE_THREADED),$(MAKE) PYTHON=$(FREE_THREADED) VENV=$(VENV)/t $(VENV)/t/.built)
	$(if $(filter contention,$@),$(BIN)/lamport contention,$(BIN)/python benchmarks/contention_figures.py) \
	    --python $(BIN)/python $(if $(FREE_THREADED),$(VENV)/t/bin/python) $(ARGS)

# Tests the study's method, against the default study that contention-figures left.
contention-check: $(VENV)/.built $(VENV)/.extra-contention
	$(BIN)/python benchmarks/contention_check.py $(ARGS)

bench-logs: $(VENV)/.built $(VENV)/.extra-bench
	$(BIN)/python benchmarks/commands.py $(ARGS)

bench-diagram: $(VENV)/.built $(VENV)/.group-test-browser
	$(BIN)/python benchmarks/diagram.py $(ARGS)

bench-groups: $(VENV)/.built $(VENV)/.extra-bench
	$(BIN)/python benchmarks/groups.py $(ARGS)

bench-locks: $(VENV)/.built $(VENV)/.extra-bench
	$(BIN)/python benchmarks/locks.py $(ARGS)

bench-waiters: $(VENV)/.built $(VENV)/.extra-bench
	$(BIN)/python benchmarks/waiters.py $(ARGS)

bench-replicas: $(VENV)/.built $(VENV)/.extra-nats
	$(BIN)/python benchmarks/replicas.py $(ARGS)

bench-check: $(VENV)/.built $(VENV)/.extra-bench
	$(BIN)/pytest benchmarks -q --benchmark-disable
	$(BIN)/python benchmarks/scale.py --events 10000
	$(BIN)/python benchmarks/start_up.py --turns 1
	$(BIN)/python benchmarks/services.py --turns 1 --requests 5
	$(BIN)/python benchmarks/c_api.py --events 10000 --turns 1
	$(BIN)/python benchmarks/commands.py --events 10000 --turns 1
	$(BIN)/python benchmarks/span_exports.py --spans 1000 --turns 1
	$(BIN)/python benchmarks/groups.py --repeats 1 --scale 0.01
	$(BIN)/python benchmarks/locks.py --repeats 1 --seconds 0.1
	$(BIN)/python benchmarks/waiters.py --sizes 2 6 --seconds 0.1
	$(BIN)/python benchmarks/replicas.py --submits 10000

lint: $(VENV)/.built $(VENV)/.group-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/cython-lint src/bindings/*.p* src/bindings/*/*.pxi
	$(BIN)/clang-format --dry-run -Werror src/*/*.h src/*/*/*.h lamport_core/include/*.h
	$(BIN)/python .ci/check-bindings
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict
	$(BIN)/stubtest lamport_core._native

test-c:
	@mkdir -p build
	$(CC) $(C_TEST) -fsanitize=thread -o build/tsan && build/tsan
	$(CC) $(C_TEST) $(SANITIZE) -o build/asan && build/asan
	$(CC) $(C_TEST) -o build/plain && build/plain
	$(CC) $(C_FLAGS) -Og $(SANITIZE) tests/c/run_seeds.c -o build/seeds && build/seeds 4000 $(C_SEEDS)

# Needs clang and libclang-rt. An input that fails is saved in build/, and `build/fuzz FILE` runs it again.
# Tracing comparisons makes it several times slower, and the dictionary has what it would find.
SECONDS ?= 300
fuzz:
	@mkdir -p build/corpus
	clang $(C_FLAGS) $(SANITIZE) -fsanitize=fuzzer -fno-sanitize-coverage=trace-cmp \
	    tests/c/fuzz_logs.c -o build/fuzz
	build/fuzz -max_total_time=$(SECONDS) -max_len=2048 -timeout=10 -dict=tests/c/fuzz_logs.dict \
	    -artifact_prefix=build/ $(ARGS) build/corpus tests/c/seeds

SEEDS ?= 100000
simulate: $(VENV)/.built
	PYTHONPATH=tests $(BIN)/python -m simulator --seeds $(SEEDS) $(ARGS)

# Faults go on for SECONDS, and SEED chooses them. SERVER is a Debian suite, such as trixie or sid,
# whose nats-server is fetched and used in place of the installed one.
chaos: $(VENV)/.built $(VENV)/.extra-nats $(VENV)/.extra-postgres $(SERVER:%=build/nats-%/nats-server)
	PYTHONPATH=tests $(SERVER:%=LAMPORT_NATS_SERVER=build/nats-%/nats-server) \
	    $(BIN)/python -m chaos --seconds $(SECONDS) $(SEED:%=--seed %) $(ARGS)

build/nats-%/nats-server:
	.ci/fetch-nats-server $* $(@D)

test-aarch64:
	@mkdir -p build
	aarch64-linux-gnu-gcc $(C_TEST) -static -o build/aarch64 && qemu-aarch64 build/aarch64
	aarch64-linux-gnu-gcc $(C_FLAGS) tests/c/run_seeds.c -static -o build/aarch64-seeds
	qemu-aarch64 build/aarch64-seeds 4000 $(C_SEEDS)

test-aarch64-python:
	PYTHON=$(PYTHON) .ci/test-aarch64-python $(ARGS)

test-windows:
	PYTHON=$(PYTHON) .ci/test-windows $(ARGS)

# -femit-all-decls compiles the inline functions too, though nothing calls them.
check-msvc:
	for cpu in x86_64 aarch64; do \
	    clang --target=$$cpu-pc-windows-msvc -std=c11 -ffreestanding -Wall -Wextra -Werror \
	        -femit-all-decls -Itests/c/msvc -Isrc/core \
	        $(addprefix -include ,$(wildcard src/core/*.h src/core/*/*.h)) \
	        -c -x c /dev/null -o /dev/null || exit; \
	done

# KIND is native, pure or sanitized.
test-wheel:
	.ci/test-wheel $(or $(KIND),native) $(PYTHON) $(ARGS)

# The whole suite from wheels, on the newest CPython and the newest free-threaded one. Also the
# extension's tests on 3.13, which CI leaves out for time.
test-newest:
	.ci/run whole-3.15 whole-3.14t wheel-3.13

# The groups' tests and chaos on conda-forge's oldest and newest Postgres, and through PgBouncer.
test-postgres:
	.ci/run postgres-9.5.3 postgres-18

check-test-wheels: $(VENV)/.group-release
	$(BIN)/python .ci/check-test-wheels.py $(ARGS)

clean:
	rm -rf $(VENV) build dist *.egg-info lamport_core/*.so

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q 'pip>=25.1'

# setuptools warns of every editable install that a folder could shadow the package.
$(VENV)/.built: $(SOURCES) | $(VENV)/pyvenv.cfg
	PYTHONWARNINGS='ignore:Editable installation' $(BIN)/python -m pip install -q -e .
	@touch $@

# By name, once it is known to be installed: by path, pip would compile the extension again.
$(VENV)/.extra-%: pyproject.toml | $(VENV)/.built
	$(BIN)/python -m pip show -q lamport-core
	$(BIN)/python -m pip install -q 'lamport-core[$*]'
	@touch $@

$(VENV)/.group-%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install -q --group $*
	@touch $@
