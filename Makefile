# A thin front for CMake, pytest and the linters. Each target installs what it is missing.

BUILD ?= build
PREFIX ?= /usr/local
VENV ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/backstay/venv
SOURCES = $(shell find base bench ckpt examples include kernels runtime tests -name '*.cc' \
  -o -name '*.c' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')

.PHONY: all configure demo test test-long test-sanitized fuzzers lint format bench bundle clean
.PHONY: install deb wheel

all: configure
	ninja -C $(BUILD) programs

configure:
	@scripts/install-packages build
	@test -f $(BUILD)/build.ninja || cmake -S . -B $(BUILD) -G Ninja

demo: all
	@examples/demo.sh $(BUILD)/bin/backstay

test: configure
	@scripts/install-python $(VENV) tests/requirements.txt
	ninja -C $(BUILD)
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error -j 2
	BACKSTAY_BUILD=$(BUILD) $(VENV)/bin/pytest -q -m 'not long'

fuzzers: configure
	@scripts/install-packages fuzz
	@test -f $(BUILD)/fuzz/build.ninja || CC=clang-16 CXX=clang++-16 \
	  cmake -S . -B $(BUILD)/fuzz -G Ninja -DBACKSTAY_FUZZ=ON -DBACKSTAY_CUDA=OFF
	ninja -C $(BUILD)/fuzz fuzzers

test-sanitized: configure
	@scripts/install-python $(VENV) tests/requirements.txt
	scripts/test-sanitized address,undefined $(BUILD)/asan $(VENV)
	scripts/test-sanitized thread $(BUILD)/tsan $(VENV)

test-long: fuzzers test-sanitized
	@scripts/install-packages network
	@scripts/install-python $(VENV) tests/requirements.txt
	ninja -C $(BUILD)
	BACKSTAY_BUILD=$(BUILD) $(VENV)/bin/pytest -q -m long

lint: configure
	@scripts/install-packages lint
	@scripts/install-python $(VENV) tests/requirements.txt
	@clang-format-16 --dry-run --Werror $(SOURCES)
	shellcheck .ci/run scripts/* deploy/bundle/* deploy/slurm/* examples/*.sh examples/jobs/*.sh
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	ninja -C $(BUILD)
	run-clang-tidy-16 -quiet -p $(BUILD) -config-file .clang-tidy \
	  '^$(CURDIR)/(base|bench|ckpt|kernels|runtime|tests)/.*\.cc$$' '/Unity/'

format:
	@clang-format-16 -i $(SOURCES)
	$(VENV)/bin/ruff format

bench: all
	@scripts/install-packages bench
	@scripts/install-python $(VENV) bench/requirements.txt
	ninja -C $(BUILD) backstay-ckpt-bench backstay-coordinator-bench
	$(VENV)/bin/python -m bench --backstay $(BUILD)/bin/backstay $(BENCH_FLAGS)

bundle: all
	ninja -C $(BUILD) operators_test
	@scripts/make-bundle $(BUILD)

install: all
	cmake --install $(BUILD) --prefix $(PREFIX)

deb: all
	@scripts/install-packages package
	cpack --config $(BUILD)/CPackConfig.cmake

wheel:
	@scripts/install-packages build
	scripts/make-wheel $(BUILD)/packages

clean:
	rm -rf $(BUILD)
