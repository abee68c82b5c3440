export PATH := $(CURDIR)/.tools/bin:$(PATH)
# Most tests wait for other processes, so more run at once than there are cores.
TEST_THREADS ?= $(shell echo $$(($$(nproc) + 2)))

.PHONY: run build wheel install images fake-cuda test test-crates lint generate bench soak fuzz install-check gpu-bundle gpu-check tools clean

run: build ## Train CartPole on this machine
	target/release/rljob run examples/cartpole.yaml

build: .venv/build.stamp ## Binaries in target/release
	cargo build --release --locked --workspace

wheel: build ## The wheel, in target/dist
	rm -f target/dist/*.whl
	RLJOB_BINARIES=target/release .venv/bin/pip wheel --quiet --disable-pip-version-check \
		--no-build-isolation --no-deps --wheel-dir target/dist .

install: wheel ## The wheel and its dependencies, into .venv
	.venv/bin/pip uninstall --quiet --quiet --yes rljob
	.venv/bin/pip install --quiet --disable-pip-version-check target/dist/rljob-*.whl

images: build tools ## Docker archives in target/images
	images/build.sh

fake-cuda: .venv/build.stamp ## A stand-in for CUDA with four GPUs, in target/fake-cuda
	$(MAKE) --silent --jobs=$$(nproc) --directory=tests/fake-cuda

# A machine that cannot run a tier still runs the others: the tests of that tier say why, and fail only in CI.
test: wheel .venv/test.stamp ## Every test that this machine can run
	$(MAKE) --keep-going images fake-cuda || [ "$(CI)" != true ]
	cargo test --release --locked --workspace --no-fail-fast -- --test-threads=$(TEST_THREADS)

test-crates: .venv/test.stamp ## The crates' own tests, which need no cluster and start no job
	cargo test --release --locked --workspace --exclude rljob-tests --no-fail-fast -- --test-threads=$(TEST_THREADS)

lint: build tools .venv/lint.stamp .venv/test.stamp ## Formatting, lints and generated files
	cargo fmt --all --check
	cargo clippy --release --locked --workspace --all-targets --all-features -- -D warnings
	target/release/rljob-generate --check
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy $$(git ls-files '*.py' ':!trainer/*/tests/*' ':!tests/tests/*')
	shellcheck .ci/run $$(git ls-files '*.sh')
	helm lint --strict charts/rljob
	actionlint

generate: build ## The CRD, the JSON Schema and the field reference
	target/release/rljob-generate

bench: images fake-cuda .venv/test.stamp ## Every figure in the docs, against its target
	cargo build --release --locked --workspace --examples
	missed=0; for bench in equal_work throughput encryption frames bridge replay learning off_policy world_models python_agents; do .venv/bin/python tests/bench/$$bench.py || missed=1; done; \
	cargo test --release --locked --workspace --test fake_cuda -- --ignored --nocapture || missed=1; \
	for bench in links healing actors scale many_jobs tensorflow; do target/release/examples/$$bench || missed=1; done; exit $$missed

soak: build tools .venv/test.stamp ## The model checker's larger scenarios, and 1,000 random faults from SEED
	cargo test --release --locked --workspace --test model -- --ignored --nocapture
	cargo build --release --locked --workspace --example soak
	target/release/examples/soak $(or $(SEED),1)

fuzz: build ## The decoder of messages and the reader of checkpoints, under libFuzzer for SECONDS
	RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/tests/fuzz/instrument.sh \
		cargo build --release --locked --workspace --features rljob-fuzz/libfuzzer --bin rljob-fuzz
	mkdir -p target/corpus
	target/release/rljob-fuzz -max_total_time=$(or $(SECONDS),600) -timeout=10 -artifact_prefix=target/ target/corpus

install-check: wheel ## Each way to install, from nothing and outside the checkout
	tests/install.sh

gpu-bundle: build .venv/test.stamp ## The GPU checks as an archive, for a machine that has only PyTorch
	tests/gpu/bundle.sh target/rljob-gpu.tar.gz

gpu-check: gpu-bundle ## Run them on this machine's GPU
	tar --extract --file target/rljob-gpu.tar.gz --directory target
	.venv/bin/python target/rljob-gpu/check.py --output target/rljob-gpu-$$(date +%Y%m%d-%H%M%S)

tools:
	scripts/cluster-tools.sh

clean:
	rm -rf target .venv .tools

.venv/build.stamp: requirements/build.txt scripts/setup.sh
	scripts/setup.sh
	touch $@

.venv/lint.stamp .venv/test.stamp: .venv/%.stamp: requirements/%.txt .venv/build.stamp
	.venv/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@
