PYTHON ?= python3
VENV ?= .venv
PYTEST_FLAGS ?=
BIN := $(VENV)/bin

.PHONY: demo test test-oldest lint docs bench check-rlds test-video bench-video video-peers

demo: $(VENV)/has-core
	$(BIN)/cliplake demo

test: $(VENV)/has-test
	$(BIN)/pytest -n 2 --dist loadfile $(PYTEST_FLAGS)

# mypy cannot follow the package-dir mapping, so it gets the installed layout as a tree of links.
lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	npx --yes @biomejs/biome@2.6.12 ci --error-on-warnings front/explorer/page query/display/player
	npx --yes --package typescript@7.1.2 tsc --project front/explorer
	rm -rf build/types && mkdir -p build/types/cliplake
	cd build/types/cliplake && ln -s ../../../front/* ../../../catalog ../../../query ../../../storage .
	cd build/types && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../mypy -p cliplake

# Any warning, such as that of a broken link, fails the build.
docs: $(VENV)/has-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

# The lowest versions that pyproject.toml allows. The test tools come after, and leave those be.
test-oldest: $(VENV)/has-lint
	$(PYTHON) -m venv --without-pip .venv-oldest
	$(BIN)/uv pip install --quiet --python .venv-oldest --resolution lowest-direct --editable ".[all]"
	$(BIN)/uv pip install --quiet --python .venv-oldest --editable ".[test]"
	.venv-oldest/bin/pytest -n 2 --dist loadfile -m "not slow" $(PYTEST_FLAGS)

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks

# TensorFlow is large, so this check has an environment of its own, and is not part of `test`.
check-rlds:
	$(MAKE) VENV=.venv-tfds .venv-tfds/has-images
	.venv-tfds/bin/pip install --quiet tensorflow tensorflow-datasets==4.9.10 importlib_resources
	.venv-tfds/bin/python -m tests.end_to_end.rlds.against_tfds $(FOLDERS)

# LeRobot and torchcodec need Python 3.12, FFmpeg's libraries and 7 GB, so they stay apart.
test-video: video-peers
	.venv-video/bin/pytest tests/query/export/test_lerobot_loader.py tests/storage/video

bench-video: video-peers
	.venv-video/bin/python -m benchmarks.video

video-peers: .venv-video/has-peers
	@.venv-video/bin/python -c "import torchcodec; exit(not torchcodec.ffmpeg_major_version)" || { \
		echo "torchcodec needs the shared libraries of FFmpeg. Install ffmpeg with apt, brew or" \
		"conda, or put their folder on LD_LIBRARY_PATH."; false; }

.venv-video/has-peers: pyproject.toml
	python3.12 -m venv .venv-video
	.venv-video/bin/pip install --quiet uv
	.venv-video/bin/uv pip install --quiet --python .venv-video --editable ".[all]" \
		"lerobot[dataset]" boto3 pytest pytest-timeout
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
