"""Certificates by groups are true on bursts of near-duplicates, where those by frames are not."""

import os
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binom

from edgepacb.errors import InputError, UsageError
from edgepacb_server import Bundle, calibrate, evaluate
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.calibration import Goal, preparing
from edgepacb_server.calibration.groups import Picks
from edgepacb_server.calibration.split import split
from edgepacb_server.errors import CertificationError
from edgepacb_server.inference.subset import Subset
from tests import camera, toy
from tests.server.calibration.test_validity import chequer

REPEATS, GROUPS, ETA, DELTA = 80, 16, 0.25, 0.1
TOO_MANY = binom.isf(0.001, REPEATS, DELTA) + 1
_RANDOM = np.random.default_rng(0)
SCENES = (_RANDOM.integers(254, size=(60, 1, 4, 4)) + _RANDOM.integers(2, size=(60, 2, 4, 4))).astype(np.uint8)

IDS = np.repeat(np.arange(60), 4)
BURSTS = toy.frames(60, seed=0)[IDS] + np.random.default_rng(0).integers(2, size=(240, 8, 8), dtype=np.uint8)


def false_certificates(grouped):
    """The count after each calibration. Every scene is as likely as any other, so replaying them gives the truth."""
    count = 0
    for seed in range(REPEATS):
        random = np.random.default_rng(seed)
        ids = np.repeat(np.arange(GROUPS), random.integers(6, 12, GROUPS))
        frames = SCENES[random.integers(len(SCENES), size=GROUPS)[ids], random.integers(2, size=len(ids))]
        group = ids if grouped else None
        bundle = calibrate(chequer, frames, eta=ETA, delta=DELTA, max_rounds=3, round_cost=0, group=group)
        count += evaluate(bundle, SCENES.reshape(-1, 4, 4)).flipped.mean() > bundle.certificate.bound
        yield count, bundle


@pytest.fixture
def undetected(monkeypatch):
    """Validity must not rest on the detector, which would turn these certificates into estimates."""
    monkeypatch.setattr(preparing, "sign_of_dependence", lambda whole: "")


def test_on_bursts_certificates_by_group_are_false_no_more_often_than_delta(undetected):
    counts, bundles = zip(*false_certificates(grouped=True), strict=True)
    assert counts[-1] < TOO_MANY
    assert all(bundle.certificate.bound <= ETA for bundle in bundles)
    assert sum(not bundle.certificate.exact for bundle in bundles) > REPEATS / 2


@pytest.mark.fleet
def test_on_the_same_bursts_certificates_by_frame_are_false_too_often(undetected):
    assert any(count >= TOO_MANY for count, _ in false_certificates(grouped=False))


def picks_of(predictor: Predictor, frames, ids):
    return Picks.of(replace(Subset.whole(predictor, frames), groups=ids))


@pytest.mark.parametrize("protect", [{}, {1: 0.11}])
def test_each_group_either_tunes_or_gives_one_frame_to_the_test(toy_bundle, protect):
    order = np.random.default_rng(0).permutation(len(IDS))
    ids = IDS[order]
    parts = split(picks_of(Bundle.load(toy_bundle).predictor, BURSTS[order], ids), Goal(0.1, protect=protect))
    tuning, tested = (ids[part.positions].tolist() for part in (parts.tuning, parts.tested))
    assert sorted([*set(tuning), *tested]) == list(range(60))
    assert len(tuning) == 4 * len(set(tuning)) > 0
    assert (len(tested) > parts.constraints[0].frames) == bool(protect), "a scarce class's groups leave tuning"


def test_any_frame_of_a_group_is_as_likely_to_be_picked(toy_bundle):
    picks = picks_of(Bundle.load(toy_bundle).predictor, toy.frames(1200, seed=0), np.arange(1200) // 4)
    assert np.bincount(picks.positions % 4) == pytest.approx(75, abs=25)


def test_the_certificate_is_about_the_mean_group_and_counts_each_once():
    labels = toy.model(BURSTS).argmax(axis=1)
    certificate = calibrate(toy.model, BURSTS, eta=0.1, protect={1: 0.3}, labels=labels, group=IDS).certificate
    assert (certificate.groups, certificate.frames) == (60, 45)
    assert (certificate.estimate, certificate.warnings, certificate.error_rate.frames) == (False, (), 60)
    assert (certificate.error_rate.errors, certificate.protected[0].frames < 45) == (0, True)
    assert "of the mean group's frames" in certificate.summary()
    assert "mean group's rate" in " ".join(certificate.assumptions)


def test_groups_that_are_alike_give_only_an_estimate():
    certificate = calibrate(toy.model, BURSTS, eta=0.1, group=range(240)).certificate
    assert certificate.estimate
    assert "make the groups larger" in certificate.summary()


@pytest.mark.parametrize(("seconds_a_scene", "estimate"), [(0.2, False), (1.5, True)])
def test_spans_that_scenes_outlast_give_only_an_estimate(tmp_path, seconds_a_scene, estimate):
    """Too few spans for one frame of each to show it."""
    scenes = (np.arange(200) / 10 // seconds_a_scene).astype(int)
    noise = np.random.default_rng(0).integers(2, size=(200, 8, 8), dtype=np.uint8)
    for at, frame in enumerate(toy.frames(100, seed=0)[scenes] + noise):
        Image.fromarray(frame).save(path := tmp_path / f"{at:03}.png")
        os.utime(path, (0, 6000.05 + at / 10))
    assert calibrate(toy.model, tmp_path, eta=0.2, group=1).certificate.estimate == estimate


@pytest.mark.parametrize(("group", "found"), [("folder", 30), (60, 15), ("file", 120)])
def test_groups_come_from_folders_times_or_files(tmp_path, group, found):
    for at, frame in enumerate(BURSTS[:120]):
        path = tmp_path / str(at // 4) / f"{at}.png"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(frame).save(path)
        os.utime(path, (0, 6000 + 7.5 * at))
    certificate = calibrate(toy.model, tmp_path, eta=0.2, group=group).certificate
    assert certificate.groups == found
    assert group != "folder" or certificate.error_rate is None, "folders 0 and 1 are groups, not classes"


@pytest.mark.parametrize(
    ("options", "error", "complaint"),
    [
        ({"group": IDS, "eta": 0.01}, CertificationError, "at least 299 independent groups, and there are 60"),
        ({"group": IDS, "protect": {1: 0.05}}, CertificationError, "at least 59 groups whose tested frame"),
        ({"group": IDS[1:]}, InputError, "one for each"),
        ({"group": [float("nan")] * 240}, InputError, "missing"),
        ({"group": "folder"}, UsageError, "needs a folder"),
        ({"group": 60}, UsageError, "has no times"),
        *(({"group": group}, UsageError, "give folder, file") for group in ("day", 0, True, dict(enumerate(IDS)))),
    ],
)
def test_refusals_say_what_is_needed(options, error, complaint):
    with pytest.raises(error, match=complaint):
        calibrate(toy.model, BURSTS, **{"eta": 0.1} | options)


@pytest.mark.parametrize("count", [11, 20], ids=["too few to tune", "tuned"])
def test_each_tested_clip_is_replayed_from_a_keyframe_and_only_its_pick_counts(tmp_path, count):
    clips = [camera.clip(40, seed)[18 + seed % 9 :][:8] for seed in range(count)]
    for number, clip in enumerate(clips):
        camera.save(tmp_path / f"{number}.mkv", clip)
    options = {"eta": 0.25, "min_score": 0.5, "video": True, "codec": "h264", "group": "file"}
    bundle = calibrate(camera.detector, tmp_path, report=tmp_path / "page.html", **options)
    certificate = bundle.certificate
    assert (certificate.groups, certificate.estimate, certificate.video) == (count, False, True)
    assert certificate.frame_rate == 10

    picks = picks_of(bundle.predictor, np.concatenate(clips), np.repeat(np.arange(count), 8))
    tested = split(picks, bundle.goal).tested.positions
    alone = [evaluate(bundle, clips[at // 8]).code_lengths[at % 8] for at in tested]
    assert (certificate.frames, certificate.mean_code_length) == (len(tested), pytest.approx(np.mean(alone)))
