from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from edgepacb.errors import InputError
from edgepacb_server.bundle import BUNDLE_FILE, Bundle
from edgepacb_server.calibration import calibrate
from edgepacb_server.errors import ModelError
from edgepacb_server.inference.evaluation import evaluate
from tests import toy

FROZEN = Path(__file__).parents[2] / "frozen"

gain = 1.0


def drifting(frames):
    return gain * toy.model(frames)


def test_a_bundle_is_the_same_after_saving(tmp_path):
    frames = toy.frames(400, seed=0)
    labels = toy.model(frames).argmax(axis=1)
    bundle = calibrate(toy.model, frames, eta=0.05, protect={1: 0.1}, threshold={1: 0.3}, labels=labels)
    for each in (bundle, Bundle.exact(bundle.predictor, bundle.goal)):
        each.save(tmp_path / "bundle")
        loaded = Bundle.load(str(tmp_path / "bundle"))
        for part in ("id", "policy", "stop", "goal", "certificate"):
            assert getattr(loaded, part) == getattr(each, part)
        assert loaded.predictor.task == each.predictor.task
    assert replace(bundle, stop=replace(bundle.stop, tau=0.0)).id != bundle.id != loaded.id


def test_a_changed_model_is_refused(tmp_path, monkeypatch):
    calibrate(drifting, toy.frames(60, seed=0), eta=0.05).save(tmp_path / "bundle")
    monkeypatch.setitem(globals(), "gain", 1.1)
    with pytest.raises(ModelError, match="changed since it was calibrated"):
        Bundle.load(tmp_path / "bundle")


def test_a_model_in_memory_calibrates_and_saving_says_what_to_do(tmp_path):
    bundle = calibrate(lambda frames: toy.model(frames), toy.frames(60, seed=0), eta=0.05)
    assert len(bundle.id) == 12
    with pytest.raises(ModelError, match="module:name"):
        bundle.save(tmp_path / "bundle")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda fields: fields["policy"].__setitem__(3, "fit 0; embedded 0"), "Install the same edgepacb"),
        (lambda fields: fields["policy"][2].__setitem__(0, 1e9), "for another policy"),
        (lambda fields: fields.update(certificate=None), "lossy policy and no certificate"),
        (lambda fields: fields.pop("stop"), "not a whole bundle"),
    ],
)
def test_a_bundle_that_its_certificate_does_not_describe_is_refused(toy_bundle, change, complaint):
    fields = BUNDLE_FILE.load(Path(toy_bundle))
    change(fields)
    BUNDLE_FILE.save(Path(toy_bundle), fields)
    with pytest.raises(InputError, match=complaint):
        Bundle.load(toy_bundle)


def test_a_version_1_bundle_gives_the_labels_and_bytes_that_it_always_did():
    bundle = Bundle.load(FROZEN / "1.bundle")
    texture = (np.arange(12 * 64) ** 2 % 29).reshape(12, 8, 8)
    tilts = np.arange(-8, 16, 2)[:, None, None] * np.repeat([1, -1], 4) // 2
    result = evaluate(bundle, (56 + texture + tilts).astype(np.uint8))
    assert (bundle.id, bundle.goal.protect, bundle.certificate.error_rate.frames) == ("5576005de608", {1: 0.1}, 600)
    assert result.labels.tolist() == [1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0]
    assert result.code_lengths.tolist() == [4, 6, 6, 2, 6, 10, 18, 6, 3, 2, 1, 1]
    assert result.rounds.tolist() == [2, 3, 3, 2, 3, 3, 6, 3, 2, 2, 2, 1]


@pytest.mark.parametrize(("version", "released_id"), [(2, "c5e201b004f0"), (3, "2dc0d14c1287")])
def test_a_stored_bundle_keeps_its_id_when_it_is_opened_and_saved_again(tmp_path, version, released_id):
    bundle = Bundle.load(FROZEN / f"{version}.bundle")
    bundle.save(tmp_path / "again")
    assert (bundle.id, Bundle.load(tmp_path / "again").id, bundle.goal.audit_rate) == (released_id, released_id, None)


def test_a_version_1_bundle_that_warned_of_dependence_is_an_estimate(tmp_path):
    fields = BUNDLE_FILE.load(FROZEN / "1.bundle")
    warning = "neighbouring windows share samples. The proof needs independent frames, so the bound may be too low."
    fields["certificate"]["warnings"] = [warning]
    replace(BUNDLE_FILE, version=1).save(tmp_path / "bundle", fields)
    certificate = Bundle.load(tmp_path / "bundle").certificate
    assert (certificate.estimate, certificate.bound, certificate.error_rate) == (True, 1, None)
    assert "Certified" not in certificate.summary()
