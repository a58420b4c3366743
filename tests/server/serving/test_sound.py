"""Sound from files to answers: the sample rate at each step, and Opus."""

import logging
from dataclasses import replace

import numpy as np
import pytest

from edgepacb import Agent
from edgepacb.errors import FrameError, InputError
from edgepacb.frames import FrameSpec
from edgepacb.frames.fitting import fit
from edgepacb.sensor.entry import Entry, Picture
from edgepacb.sensor.spool import Spool
from edgepacb_server import ModelError, calibrate, evaluate
from edgepacb_server.calibration.tuning.screening import advise_on_opus
from tests.live import serving
from tests.processes import stream
from tests.sounds import PITCHES, tone, write_wav

MODEL = "tests.sounds:pitch"
CLIPS = {"window": 800, "pad": True}
SPEC = FrameSpec((800,), "int16", "window", rate=8000)


def record(folder, count, rate=8000, form="16", channels=1):
    random = np.random.default_rng(0)
    for number in range(count):
        hertz, level = PITCHES[number % 3] + random.uniform(-50, 50), random.uniform(500, 9000)
        sound = tone(hertz, int(rate * random.uniform(0.05, 0.15)), rate, level)
        write_wav(folder / f"{number}.wav", np.column_stack([sound] * channels), rate, form)
    return folder


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = record(tmp_path_factory.mktemp("sound"), 120)
    calibrate(MODEL, folder, eta=0.2, codec="opus", **CLIPS).save(folder / "bundle")
    return folder / "bundle"


def test_an_agent_with_deep_stereo_files_gets_what_evaluate_gives_for_plain_ones(bundle, tmp_path):
    expected = evaluate(bundle, record(tmp_path / "plain", 12), **CLIPS)
    with serving(bundle) as live:
        results = stream(record(tmp_path / "deep", 12, form="24", channels=2), live.url, "--window", 800, "--pad")
    assert [result["label"] for result in results] == expected.labels.tolist() == [0, 1, 2] * 4
    assert [result["code_length"] for result in results] == expected.code_lengths.tolist()
    assert expected.mean_code_length < 150


def test_files_at_another_rate_are_refused_until_resampled(bundle, tmp_path):
    record(record(tmp_path, 60), 6, rate=16000)
    for run in (lambda: evaluate(bundle, tmp_path, **CLIPS), lambda: calibrate(MODEL, tmp_path, eta=0.2, **CLIPS)):
        with pytest.raises(InputError, match=r"0\.wav: the sound is at 16000 Hz.*--sample-rate 8000"):
            run()
    assert evaluate(bundle, tmp_path, sample_rate=8000, limit=6, **CLIPS).labels.tolist() == [0, 1, 2] * 2


def test_an_agent_refuses_another_rate(bundle):
    sound = tone(700, 800)
    with serving(bundle) as live, Agent(live.url) as agent:
        assert agent.classify(sound, sample_rate=8000.0).label == agent.classify(sound).label == 1
        with pytest.raises(FrameError, match="16000 Hz"):
            agent.classify(sound, sample_rate=16000)
        with pytest.raises(FrameError, match="16000 Hz"):
            list(agent.stream([sound], sample_rate=16000))
        with pytest.raises(InputError, match="whole number"):
            agent.submit(sound, sample_rate="8k")


def test_a_mono_model_is_calibrated_on_stereo_files_as_the_hint_says(tmp_path, caplog):
    record(tmp_path, 30, channels=2)
    with pytest.raises(ModelError):
        calibrate(MODEL, tmp_path, eta=0.2, **CLIPS)
    assert "give --shape 800" in caplog.text
    assert calibrate(MODEL, tmp_path, eta=0.2, shape=(800,), **CLIPS).policy.spec == SPEC


def test_the_spool_keeps_a_frames_rate_for_a_later_run(tmp_path):
    spool = Spool(tmp_path)
    for seq, rate in enumerate((None, 16000)):
        spool.append(Entry(seq, spool.stream, 0, None, 0.0, Picture(tone(1, 9)), rate=rate))
    spool.close()
    spool = Spool(tmp_path)
    assert [(entry.rate, entry.damaged) for entry in spool.read()] == [(None, False), (16000, False)]
    spool.close()


def test_a_rate_is_packed_only_where_there_is_one():
    assert replace(SPEC, rate=None).pack() == [[800], "int16", "window", []]
    assert FrameSpec.unpack(SPEC.pack()) == SPEC
    for rate in (0, True, "8000", 8000.0, 1 << 40):
        with pytest.raises(InputError):
            FrameSpec.unpack([*SPEC.pack()[:-1], rate])


def test_only_sound_is_mixed_down_or_doubled():
    stereo = np.int16([[32767, 32767], [-10, 4]])
    assert fit(stereo, replace(SPEC, shape=(2,)), rate=8000).tolist() == [32767, -3]
    assert fit(stereo[:, 1], replace(SPEC, shape=(2, 2)), rate=8000).tolist() == [[32767, 32767], [4, 4]]
    with pytest.raises(InputError):
        fit(stereo, replace(SPEC, shape=(2,)))


def test_calibration_tries_opus_on_sound_and_never_picks_it_unasked(tmp_path, monkeypatch):
    forecasts = []
    monkeypatch.setattr(
        "edgepacb_server.calibration.tuning.plan.advise_on_opus",
        lambda spec, cost, forecast: forecasts.append(forecast([0.3, 0.1, 0.01])),
    )
    made = calibrate(MODEL, record(tmp_path, 120), eta=0.2, **CLIPS)
    assert (made.policy.codec_name, made.policy.spec.rate) == ("embedded", 8000)
    assert len(forecasts) == 1 and 20 < forecasts[0] < 1600


@pytest.mark.parametrize(
    ("spec", "cost", "said"), [(SPEC, 60, True), (SPEC, 99, False), (replace(SPEC, rate=None), 60, False)]
)
def test_opus_is_advised_only_where_it_would_win(spec, cost, said, caplog):
    with caplog.at_level(logging.INFO):
        advise_on_opus(spec, 100, lambda targets: cost)
    assert ("40% fewer bytes" in caplog.text, "--codec opus" in caplog.text) == (said, said)
