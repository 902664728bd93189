TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
TOOLS := $(abspath $(or $(TOOLS_DIR),.tools))
export PATH := $(TOOLS)/bin:$(TOOLS)/venv/bin:$(PATH)

.PHONY: test test-oldest differential test-node lint demo static image dist bench bench-agents bench-always-on bench-contexts bench-controller bench-distance bench-fleet bench-guards bench-history bench-micro bench-discovery bench-race bench-recording bench-delete-cost bench-deletes bench-report bench-restore soak fuzz release peers

test:
	tests/lab/tools cluster clients
	cargo test --locked --lib --test e2e -- --skip node:: --test-threads 4

# The tests of deletes, against the oldest apiserver that is supported.
test-oldest: export KUBE_APISERVER := kube-apiserver-1.25.3
test-oldest:
	tests/lab/tools cluster $(KUBE_APISERVER)
	cargo test --locked --test e2e -- deletes:: differential:: generated:: force:: budget:: counting:: --test-threads 4

# So that the apiserver and etcd spend less of the run collecting garbage.
differential: export GOGC := 800
differential: export DIFFERENTIAL_CASES ?= 100000
differential:
	tests/lab/tools cluster
	cargo test --locked --test e2e -- generated:: --nocapture

# Needs root.
test-node:
	tests/lab/tools node cluster clients
	deploy/build-image
	cargo test --locked --test e2e node:: -- --ignored --test-threads 4

lint:
	tests/lab/tools lint
	cargo fmt --check
	rustfmt --check --edition 2024 tests/fuzz/lib.rs tests/fuzz/targets/*.rs benches/kube-rs/*.rs
	cargo clippy --locked --all-targets --all-features -- -D warnings
	tests/fuzz/run --lint
	shellcheck .ci/run benches/kube-rs/build deploy/build-image deploy/build-static src/cli/child/start.bash src/cli/links_dir/path.sh tests/fuzz/run tests/lab/cluster tests/lab/demo tests/lab/pod-network tests/lab/says.bash tests/lab/tools tests/lab/try-installed tests/lab/try-release tests/released/record
	ruff check benches deploy tests
	ruff format --check benches deploy tests
	mypy --strict benches deploy tests/released
	actionlint
	buf lint proto

demo:
	@tests/lab/tools cluster
	@cargo build --locked --quiet --features "$(DEV_FEATURES)"
	@PATH="$(TARGET)/debug:$$PATH" tests/lab/demo

static:
	deploy/build-static

image:
	deploy/build-image

# Neither make nor the shell expands the URL.
override BASE_URL := $(value BASE_URL)
export BASE_URL
dist:
	tests/lab/tools helm
	deploy/dist.py --base-url="$$BASE_URL" --binaries $(BINARIES) --images $(IMAGES)

release:
	tests/lab/tools cluster
	cargo build --locked --release

bench bench-agents bench-always-on bench-contexts bench-controller bench-discovery bench-distance bench-fleet bench-guards bench-history bench-race bench-recording bench-delete-cost bench-deletes bench-report bench-restore soak: export KUBEPAWL ?= $(TARGET)/release/kubepawl

# Before a release build, which takes minutes.
peers:
	tests/lab/tools peers

bench: peers release
	python3 benches/peers.py

bench-micro:
	cargo bench --locked --bench micro

bench-agents: release
	python3 benches/agents.py

bench-always-on: release
	tests/lab/tools helm
	python3 benches/always_on.py

bench-contexts: release
	python3 benches/contexts.py

bench-controller: peers release
	python3 benches/controller.py

bench-distance: release
	python3 benches/distance.py

bench-discovery: release
	python3 benches/discovery.py

bench-fleet: release
	python3 benches/fleet.py

bench-guards: release
	python3 benches/guards.py

bench-history: release
	python3 benches/history.py

bench-recording: release
	tests/lab/tools clients
	python3 benches/recording.py

bench-race: release
	tests/lab/tools kube-scheduler clients
	python3 benches/race.py
	python3 benches/programs.py

bench-delete-cost: release
	tests/lab/tools cluster clients
	python3 benches/delete_cost.py

bench-deletes: peers release
	python3 benches/deletes.py

# BASELINE is the path of a release build from before the report.
bench-report: peers release
	python3 benches/report.py

bench-restore: release
	python3 benches/restore.py

soak: release
	python3 benches/soak.py

fuzz:
	tests/lab/tools fuzz
	tests/fuzz/run
