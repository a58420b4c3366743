PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

# Data for `make bench`; see docs/performance.md. Without it, the benchmarks use samples that pip installs.
FRAMES := $(if $(DIGITS),--digits $(DIGITS)/stream.npz) $(if $(PHOTOS),--photos $(PHOTOS)/stream)
CASES := $(if $(DIGITS),--digits-model $(DIGITS_MODEL) --digits-calibrate $(DIGITS)/calibrate.npz \
	--digits-stream $(DIGITS)/stream.npz) $(if $(PHOTOS),--photos-model $(PHOTOS_MODEL) \
	--photos-calibrate $(PHOTOS)/calibrate --photos-stream $(PHOTOS)/stream)

.PHONY: demo test kernels checked-kernels lint test-fleet bench bench-video bench-signals bench-latency bench-field clean

demo: .venv/.product
	$(BIN)/edgepacb demo

test: .venv/.tools
	tests/install-programs.sh g++ mosquitto openssl chromium chromedriver=chromium-driver
	$(MAKE) -s -j 2 kernels checked-kernels
	$(ONE_THREAD) $(BIN)/pytest -q -n 2 --dist loadfile -k "not decoders_stay_within_bounds"

# These compile side by side first, or each worker of the tests would compile for itself.
kernels:
	$(BIN)/edgepacb compile
checked-kernels:
	$(ONE_THREAD) $(BIN)/pytest -q tests/edgepacb/codecs/test_safety.py -k decoders_stay_within_bounds

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The slow checks against other programs. Installing those needs Debian or Ubuntu, root or sudo, and about 7 GB.
# The check against the releases needs the whole git history.
test-fleet: .venv/.tools .venv-mlserver/.ready .venv-detr/.ready
	tests/fleet/install-programs.sh
	PATH="$$PATH:$(CURDIR)/.venv-mediamtx/bin" $(ONE_THREAD) $(BIN)/pytest -q -rs -m fleet --timeout 3000

bench: .venv/.tools
	@mkdir -p build
	$(ONE_THREAD) $(BIN)/python -m bench.codecs $(FRAMES) $(if $(MOTION),--motion $(MOTION)) --plot build/codecs.png
	$(ONE_THREAD) $(BIN)/python -m bench.served $(FRAMES) $(if $(AGAINST),--against $(AGAINST))
	$(ONE_THREAD) $(BIN)/python -m bench.packets $(FRAMES)
	$(BIN)/python -m bench.certified $(CASES)
	$(ONE_THREAD) $(BIN)/python -m bench.prices $(CASES) $(if $(SIGNALS),--signals $(SIGNALS))
	$(BIN)/python -m bench.vibration
	$(ONE_THREAD) $(BIN)/python -m bench.transport $(CASES)

# These two have no stand-in data.
bench-video: .venv/.tools
	$(BIN)/python -m bench.tasks --detector $(DETECTOR) --clips $(CLIPS)/plaza-calibrate.mkv $(CLIPS)/plaza-stream.mkv
	$(BIN)/python -m bench.video $(DETECTOR) $(CLIPS)
	$(BIN)/python -m bench.camera $(DETECTOR) $(CLIPS)
	$(BIN)/python -m bench.link $(DETECTOR) $(CLIPS)

bench-signals: export PYTHONPATH := $(SIGNALS)
bench-signals: .venv/.tools
	$(BIN)/python -m bench.tasks --ecg-models signal_models --ecg $(SIGNALS)/ecg-calibrate.npz $(SIGNALS)/ecg-stream.npz
	$(BIN)/python -m bench.audio signal_models:digit $(SIGNALS)/speech-calibrate $(SIGNALS)/speech-stream --window 6144 \
		--features signal_models:log_mel signal_models:digit_from_features

# Each run is saved, and compared with the one before.
bench-latency: .venv/.tools
	$(if $(DIGITS),EDGEPACB_DIGITS=$(DIGITS)/stream.npz) $(if $(PHOTOS),EDGEPACB_PHOTOS=$(PHOTOS)/stream) \
	$(ONE_THREAD) $(BIN)/pytest -q bench --benchmark-autosave $(if $(wildcard .benchmarks/*/*),--benchmark-compare)

bench-field: .venv/.tools
	$(ONE_THREAD) $(BIN)/python -m bench.field $(CASES)
	$(ONE_THREAD) $(BIN)/python -m bench.ledger $(CASES)
	$(ONE_THREAD) $(BIN)/python -m bench.page

clean:
	rm -rf .venv .venv-* .*_cache .hypothesis

.venv/.product: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "edgepacb needs Python 3.11 or later; try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[all]"
	@touch $@

.venv/.tools: .venv/.product requirements-dev.txt
	$(BIN)/pip install -q -c constraints.txt -r requirements-dev.txt
	@touch $@

.venv-%/.ready: tests/fleet/%-requirements.txt
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install -q -r $<
	@touch $@
