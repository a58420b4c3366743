from dataclasses import replace

import numpy as np
import pytest

from edgepacb.frames import FrameSpec
from edgepacb.frames.fitting import fit
from edgepacb.frames.placement import placement
from edgepacb.protocol.answers import MAX_BOXES, Box, Boxes
from edgepacb_server import calibrate, evaluate
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.models import ModelOptions, load_model
from edgepacb_server.models.base import Candidates
from edgepacb_server.tasks.boxes import as_boxes, as_table, matched_scores, suppress, vote
from edgepacb_server.tasks.detect import Detect
from tests import toy

TASK = Detect((), min_score=0.65, band=0.1)


def boxes(*scores, column=0, shift=0):
    return Boxes(tuple(Box(column, score, shift, 0, 10 + shift, 10) for score in scores))


@pytest.mark.parametrize(
    ("served", "original", "lost", "invented"),
    [
        (boxes(), boxes(0.76), 1, 0),
        (boxes(0.64), boxes(0.76), 1, 0),
        (boxes(0.65), boxes(0.99), 0, 0),
        (boxes(), boxes(0.74), 0, 0),
        (boxes(0.99), boxes(0.56), 0, 0),
        (boxes(0.65), boxes(0.54), 0, 1),
        (boxes(0.64), boxes(), 0, 0),
        (boxes(0.9, column=1), boxes(0.9), 1, 1),
        (boxes(0.9, shift=3.3), boxes(0.9), 0, 0),  # an IoU of 0.504
        (boxes(0.9, shift=3.4), boxes(0.9), 1, 1),
    ],
)
def test_a_frame_flips_when_a_box_beyond_the_band_is_lost_or_invented(served, original, lost, invented):
    assert [len(each(served, original)) for each in (TASK.lost_boxes, TASK.invented_boxes)] == [lost, invented]
    assert TASK.flipped(served, original) == bool(lost or invented)
    assert TASK.lost(served, original, 0) == bool(lost)
    assert not TASK.lost(served, original, 1)


def people(*lefts):
    return Boxes(tuple(Box(0, 0.9, left, 0, left + 10, 10) for left in lefts))


def test_boxes_match_one_to_one():
    two, merged = people(0, 5), people(2)
    assert (TASK.lost_boxes(merged, two), TASK.invented_boxes(merged, two)) == ([two.boxes[1]], [])
    assert (TASK.lost_boxes(two, merged), TASK.invented_boxes(two, merged)) == ([], [two.boxes[1]])
    assert not TASK.flipped(people(3, 6), people(3, 0))  # though the closest pair would leave the others apart


def test_a_watched_box_is_served_behind_thousands_of_better_ones():
    answer = [[0, 0, 5, 5]] * 3001, [0.99] * 3000 + [0.8], [0] * 3000 + [1]
    model = load_model(lambda frames: [answer])
    (found,) = replace(TASK, columns=(1,)).decide(model, np.zeros((1, 8, 8), np.uint8)).answers
    assert [(box.column, round(box.score, 2)) for box in found.boxes] == [(1, 0.8)]


@pytest.mark.parametrize(("threshold", "noticed"), [(0.5, True), (0.3, False)])
def test_a_threshold_that_hides_the_band_is_noticed(caplog, threshold, noticed):
    def detector(frames):
        scores = [row[row > threshold] for row in frames[:, 0] / 255]
        return [([[0, 0, 5, 5]] * len(row), row, [0] * len(row)) for row in scores]

    Predictor.of(load_model(detector), FrameSpec((8, 8), "uint8", "image"))
    assert ("hide boxes under 0.5" in caplog.text) == noticed


def random_candidates(count, side):
    random = np.random.default_rng(count)
    corners = random.uniform(0, side, (count, 2))
    corners = np.hstack([corners, corners + random.uniform(5, 30, (count, 2))]).astype(np.float32)
    return as_table(Candidates(corners, -np.sort(-random.random(count, np.float32)), random.integers(3, size=count)))


def iou(one, other):
    shared = np.prod((np.minimum(one[4:], other[4:]) - np.maximum(one[2:4], other[2:4])).clip(0))
    return shared / (sum((box.x2 - box.x1) * (box.y2 - box.y1) for box in (one, other)) - shared)


@pytest.mark.parametrize("count", [0, 1, 120])
def test_suppression_and_matching_equal_their_definitions(count):
    candidates, kept = random_candidates(count, 40), []
    for box in as_boxes(candidates):
        if all(box.column != better.column or iou(box, better) <= 0.3 for better in kept):
            kept.append(box)
    assert as_boxes(suppress(candidates, 0.3)) == tuple(kept)
    assert count < 2 or 20 < len(kept) < count
    others = as_boxes(random_candidates(30, 40))
    assert matched_scores(kept, others, 0.2) == [
        max((other.score for other in others if other.column == box.column and iou(box, other) >= 0.2), default=0)
        for box in kept
    ]


@pytest.mark.parametrize("most_overlap", [0.5, None])
def test_of_thousands_of_boxes_the_best_are_kept(most_overlap):
    candidates = random_candidates(3000, 1e5)
    assert np.array_equal(suppress(candidates, most_overlap), candidates[:MAX_BOXES])


def test_doubt_comes_from_boxes_near_the_least_score_and_from_rivals():
    def margin(*others):
        found = [(0, 0.95), *others]  # each box's shift and score
        answer = [[shift, 0, 10 + shift, 10] for shift, _ in found], [score for _, score in found], [0] * len(found)
        model = load_model(lambda frames: [answer], ModelOptions(box_units="pixels"))
        return replace(TASK, nms_iou=0.45).decide(model, np.zeros((1, 8, 8), np.uint8)).margins[0]

    assert margin((50, 0.64)) < margin((50, 0.66)) < margin((50, 0.45)) < margin()
    rival, duplicate, weak_rival = (3.6, 0.94), (0.3, 0.94), (3.6, 0.5)  # all three are suppressed
    assert margin(rival) < margin((50, 0.66))
    assert min(margin(duplicate), margin(weak_rival)) > 0.95 * margin()


def test_only_the_chosen_classes_are_served():
    bundle = calibrate(toy.detector, toy.frames(60, seed=0), eta=0.1, detect=["right"], **toy.TASKS["detect"][1])
    found = [each for answer in evaluate(bundle, toy.frames(30, seed=1)).answers for each in answer]
    assert {(each.label, each.class_name, *each.box[::2]) for each in found} == {(1, "right", 4, 8)}
    assert min(each.score for each in found) >= 0.5


@pytest.mark.parametrize("how", ["stretch", "letterbox", "corner", "crop"])
@pytest.mark.parametrize("size", [(300, 500), (500, 301), (120, 160)])
def test_a_box_comes_back_in_the_pixels_of_the_source(how, size):
    spec = FrameSpec((120, 160), "uint8", "image", fit=how)
    top, left = size[0] // 2 - 30, size[1] // 2 - 10
    image = np.zeros(size, np.uint8)
    image[top : top + 40, left : left + 50] = 255
    rows, columns = np.nonzero(fit(image, spec) > 127)
    seen = Box(0, 0.9, columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    [box] = TASK.served(Boxes((seen,)), placement(size, spec)).boxes
    assert box[2:] == pytest.approx((left, top, left + 50, top + 40), abs=2.1)
    if how != "stretch":
        assert np.ptp(columns) / np.ptp(rows) == pytest.approx(50 / 40, rel=0.15)


def test_a_letterbox_is_grey_and_boxes_stay_out_of_it():
    spec = FrameSpec((8, 8), "uint8", "image", fit="letterbox")
    assert fit(np.zeros((20, 40), np.uint8), spec)[:, 0].tolist() == [114, 114, 0, 0, 0, 0, 114, 114]
    assert TASK.served(boxes(0.9, shift=-1), placement((20, 40), spec)).boxes[0][2:] == (0, 0, 40, 20)


@pytest.mark.parametrize(
    ("other", "lefts"),
    [
        ([0, 0.9, 2, 0, 12, 10], [1]),  # a rival that suppression dropped
        ([1, 0.9, 2, 0, 12, 10], [0, 2]),  # another class
        ([0, 0.7, 4, 0, 14, 10], [0.3]),  # a doubtful box that suppression nearly dropped
        ([0, 0.76, 4, 0, 14, 10], [0.59, 3.41]),  # a sure one
        ([0, 0.7, 6, 0, 16, 10], [0, 6]),  # a neighbour
        ([0, 0.7, 3, 0, 7, 4], [0]),  # a doubtful part
        ([0, 0.76, 3, 0, 7, 4], [0, 3]),  # a sure one, such as a child in front
        ([1, 0.7, 3, 0, 7, 4], [0, 3]),  # a part that is of another class
        ([0, 0.7, 7, 0, 11, 4], [0, 7]),  # a small neighbour
        ([0, 0.7, 5, 5, 5, 5], [0, 5]),  # a box with no area
        ([0, 0.7, 30, 0, 20, 10], [0, 30]),  # or with less
    ],
)
def test_a_vote_averages_rivals_and_leaves_out_only_a_doubtful_double(other, lefts):
    table = np.array([[0, 0.9, 0, 0, 10, 10], other], float)
    voted = as_boxes(vote(suppress(table, 0.45), table, 0.45, sure=0.75))
    assert [box.x1 for box in voted] == pytest.approx(lefts, abs=0.01)
