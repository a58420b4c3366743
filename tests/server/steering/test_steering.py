"""A camera's base follows its scene."""

from dataclasses import replace
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest

from edgepacb.codecs.video import VideoParams, contrast_of
from edgepacb.codecs.video.stillness import Motion
from edgepacb.frames import FrameSpec
from edgepacb_server.steering.camera import SteeredCamera
from edgepacb_server.steering.sight import Sight
from edgepacb_server.steering.steering import Steering
from edgepacb_server.steering.tuning import Tuning
from tests import camera
from tests.steered import Rig

SURE = camera.lit(camera.visit(120), 1)
ROOM = Tuning("h265", VideoParams("420", 46, 150.0), 0.0, 0.0, 50.0)
EMPTY = camera.lit([camera.WALL] * 15, 1)


def show(rig, frames, start=None):
    start = rig.spent["frames"] / 10 if start is None else start
    return [rig.send(frame, start + number / 10) for number, frame in enumerate(frames)]


def quality(rig):
    return VideoParams.unpack(rig.camera.policy.params).quality


def test_lasting_doubt_gets_a_finer_base_at_once_and_no_refinement(coarse):
    show(rig := Rig(coarse), SURE)
    assert quality(rig) == 40
    show(rig, camera.crowded(SURE))
    assert (quality(rig), len(rig.camera.policy.ladder)) == (19, 1)


def test_a_passing_doubt_changes_nothing_and_a_coarser_base_comes_back_slowly():
    steering = Steering(0.02, [ROOM])
    spells = [(300, 0.0), (10, 1.0), (300, 1.0), (100, 0.0), (1000, 0.0)]
    assert [pass_time(steering, count, doubt=doubt)[1][-1] for count, doubt in spells] == [46, 46, 22, 22, 46]


def test_a_scene_that_is_dimmer_than_its_tunings_is_finer_until_it_has_its_own():
    steering = Steering(0.02, [ROOM])
    assert [pass_time(steering, 200, light)[1][-1] for light in (1, 0.2, 1, 0.2)] == [46, 34, 46, 34]
    steering.adopt(ROOM._replace(contrast=steering.course.contrast))
    assert pass_time(steering, 200, 0.2)[1] == [46] * 200


def test_a_surprise_in_a_look_gets_a_finer_base_but_a_crowds_ties_do_not():
    surprised, crowded = Steering(0.02, [ROOM]), Steering(0.02, [ROOM])
    surprised.weigh(flipped=True, doubt=0.0)
    for number in range(100):
        crowded.weigh(flipped=number % 4 == 0, doubt=3.0)
    assert (surprised.params.quality, surprised.params.gate, crowded.params) == (40, 50, ROOM.params)
    for _ in range(9):
        surprised.weigh(flipped=True, doubt=0.0)
    assert surprised.params == VideoParams("444", 19, 15.0)


def pass_time(steering, frames, light=1.0, doubt=0.0):
    """Steering alone sees so many busy frames. Gives the looks that it took, and the quantiser at each frame."""
    picture, looks, qualities = camera.lit(SURE[:1], light)[0], 0, []
    frame = SimpleNamespace(frame=picture, sigma2=0.0, policy=SimpleNamespace(spec=FrameSpec.of(picture)))
    for number in range(frames):
        steering.see(Sight(None, Motion(False, number % 100 == 0), b"", frame, None, doubt, False))
        if steering.wants_look:
            steering.look_taken()
            looks += 1
        qualities.append(steering.params.quality)
    return looks, qualities


def test_looks_thin_out_and_a_change_of_light_brings_them_back():
    steering = Steering(0.02, [ROOM])
    assert [pass_time(steering, 1200, light)[0] for light in (1, 1, 0.3)] == [2, 0, 2]


def test_an_answer_that_stands_is_checked_once_and_corrected(coarse):
    fading = camera.lit([camera.visit(by)[5] for by in np.linspace(76, 62, 5)], 1)  # too little change for the gate
    served = show(
        rig := Rig(coarse), [*SURE * 25, *[camera.lit([camera.visit(76)[5]], 1)[0]] * 3, *fading, *fading[-1:] * 300]
    )
    assert [bool(each.boxes) for each in (served[-295], served[-1])] == [True, False]
    assert rig.spent["looks"] <= 4


def test_an_empty_scene_costs_two_looks_an_hour(coarse):
    rig = Rig(coarse)
    for minute in range(181):
        rig.send(EMPTY[minute % 15], 60.0 * minute)
    assert rig.spent["looks"] == 1 + 6  # the first tick is a change


def test_a_cold_camera_tunes_itself_on_activity_and_remembers(cold):
    show(rig := Rig(cold), EMPTY + SURE * 2)
    cautious = rig.spent["payload"]
    assert (quality(rig), rig.camera.tuned) == (22, False)
    show(rig, SURE * 2)
    assert rig.camera.tuned and quality(rig) > 34
    before, served = rig.spent["payload"], show(rig, SURE * 2)
    assert rig.spent["payload"] - before < cautious / 2 and all(each.boxes for each in served)

    saved = msgpack.unpackb(msgpack.packb(rig.camera.pack()))
    (restarted := SteeredCamera(cold, lambda: 0.5)).restore(saved, course=True)
    (replaced := SteeredCamera(cold, lambda: 0.5)).restore(saved, course=False)
    assert (restarted.policy, restarted.recording) == (rig.camera.policy, None)
    assert replaced.recording and replaced.visits.months == rig.camera.visits.months != {}


def test_motion_without_visitors_is_neither_recorded_nor_sent_finely_for_long(cold):
    wind = camera.lit(camera.visit(-60), 1)
    show(rig := Rig(cold), wind * 3)
    assert quality(rig) == 34
    show(rig, SURE[:5])
    assert quality(rig) == 22 and not rig.camera.tuned
    assert rig.camera.recording.bytes < rig.spent["payload"] / 2


def test_a_month_of_days_and_nights_does_not_ratchet_the_base_finer():
    """Nights are dim and doubtful, and get a fine tuning of their own. Each day has a false alarm."""
    day, night = (contrast_of(FrameSpec.of(SURE[0]), camera.lit(SURE, light)[0]) for light in (1, 0.2))
    steering = Steering(0.02, [ROOM._replace(contrast=day)])
    pass_time(steering, 700, 0.2, doubt=1.0)
    assert steering.course.misfit > 600
    steering.adopt(Tuning("h265", VideoParams("444", 28, 50.0), 1.0, night, 900.0))
    for _ in range(30):
        assert pass_time(steering, 300, 0.2, doubt=1.0)[1][-1] == 28
        assert pass_time(steering, 600)[1][300:] == [46] * 300
        steering.weigh(flipped=True, doubt=0.0)
        assert steering.params.quality == 40 and steering.course.misfit < 600


@pytest.mark.parametrize("level", [1, 2, 3])
def test_a_low_ledger_gets_a_finer_base_and_refinement_only_last(coarse, level):
    steered = SteeredCamera(coarse, lambda: 0.5)
    steered.level = level
    params = VideoParams.unpack(steered.policy.params)
    assert (params.quality, params.gate) == (40 - 4 * level, 150 / 4**level)
    assert (len(steered.policy.ladder) > 1) == (level == 3)


def test_a_bundle_whose_settings_are_absolute_is_steered_relative_to_contrast(coarse):
    policy = replace(coarse.policy, params=msgpack.packb([1, "420", 40, 150.0, b""]))
    assert SteeredCamera(replace(coarse, policy=policy), float).base[1] == VideoParams("420", 40, 150.0, steady=False)


@pytest.mark.parametrize(("calibrated_in", "expected"), [(0.3, 32), (1, 20)])
def test_a_dim_scene_is_steered_finer_unless_the_bundle_was_calibrated_on_it(coarse, calibrated_in, expected):
    predictor = replace(coarse.predictor, probes=np.array(camera.lit(SURE[:2], calibrated_in)))
    policy = replace(coarse.policy, params=VideoParams("444", 32, 150.0).pack())
    show(rig := Rig(replace(coarse, predictor=predictor, policy=policy)), camera.lit(SURE[:1] * 5, 0.3))
    assert quality(rig) == expected


def test_a_base_that_has_lost_the_texture_is_no_fall_of_light():
    original, spec = EMPTY[0], FrameSpec.of(EMPTY[0])
    flat = np.full_like(original, original.mean())
    frame = SimpleNamespace(frame=flat, sigma2=np.var(original), policy=SimpleNamespace(spec=spec))
    assert 0.6 < Sight(None, None, b"", frame, None, 0.0, False).contrast / contrast_of(spec, original) < 1.5
