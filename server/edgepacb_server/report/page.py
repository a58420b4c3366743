"""The figures and examples that fill page.html. The page has no script and fetches nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np

from edgepacb.frames import Frame
from edgepacb.policy import sigma_code
from edgepacb.protocol.answers import Answer, Box, Boxes
from edgepacb.storage.files import write_atomically
from edgepacb.text import printable
from edgepacb_server.bundle.certificate import Certificate, amount, percent
from edgepacb_server.bundle.receiving import OpenFrame, Receiver
from edgepacb_server.inference.evidence import Evidence
from edgepacb_server.inference.jpeg import jpeg_lengths, suits_jpeg, through_jpeg
from edgepacb_server.inference.price import Price, price_notes, price_rows
from edgepacb_server.inference.subset import Subset
from edgepacb_server.report import pictures
from edgepacb_server.report.chart import HEADROOM, Chart, Series
from edgepacb_server.tasks.detect import Detect

_JPEG_QUALITIES = (98, 94, 90, 75, 50, 25, 12, 8, 5, 2)
_JPEG_FRAMES, _COSTLY_JPEG_FRAMES = 4000, 200
_EXAMPLES = (0.1, 0.6, 0.9, 0.99)  # quantiles of the rounds that frames took
_FLIPS_SHOWN = 24


class Figure(NamedTuple):
    """A frame as the server held it after one round, or an original."""

    frame: Frame
    original: Frame
    answer: Answer  # as users get it, in the pixels of the fitted frame
    length: int | None = None  # the bytes so far
    flipped: bool = False
    unsent: bool = False
    wrong: Sequence[Box] = ()  # of the answer's boxes, those that were lost or invented


def write_report(path: Path, evidence: Evidence, names: Sequence[str], prices: Sequence[Price] = ()) -> None:
    """`names` has one for each calibration frame."""
    bundle, tested, endings, _ = evidence
    certificate = bundle.certificate
    assert certificate is not None
    jpeg_frames = min(certificate.frames, _COSTLY_JPEG_FRAMES if tested.costly else _JPEG_FRAMES)
    jpeg_frames *= suits_jpeg(bundle.policy.spec)
    by_depth = np.argsort(endings.rounds, kind="stable")
    examples = dict.fromkeys(by_depth[np.quantile(np.arange(len(by_depth)), _EXAMPLES).astype(int)].tolist())
    flipped = np.flatnonzero(tested.losses(endings.answers))
    shown = {row: list(_figures(evidence, row)) for row in flipped[:_FLIPS_SHOWN]}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters.update(amount=amount, percent=percent, printable=printable, count="{:,.0f}".format)
    page = environment.get_template("page.html").render(
        bundle=bundle,
        certificate=certificate,
        pictures=pictures,
        chart=_chart(evidence, certificate, tested[:jpeg_frames]),
        jpeg_frames=jpeg_frames,
        prices=prices,
        price_chart=_price_chart(prices, certificate),
        price_rows=price_rows(prices, "groups" if certificate.groups else "frames"),
        price_notes=price_notes(prices),
        ending_shares=np.bincount(endings.rounds - 1, minlength=len(bundle.policy.ladder)) / len(tested),
        examples=[list(_figures(evidence, row)) for row in examples],
        flips=len(flipped),
        pairs=[(names[tested.positions[row]], *_pair(evidence, row, each)) for row, each in shown.items()],
        classes=_classes(evidence, certificate),
        boxes=_boxes(evidence),
        caption=lambda answer: answer.in_words(bundle.predictor.classes),
    )
    write_atomically(path, page.encode())


def _chart(evidence: Evidence, certificate: Certificate, for_jpeg: Subset) -> Chart:
    spots = [(point.code_length, point.flip_rate) for point in evidence.curve]
    passed = sum(point.passed for point in evidence.curve)
    series = [Series("settings that passed", "ours", spots[:passed])]
    if passed < len(spots):
        series.append(Series("bolder settings", "failed", spots[max(0, passed - 1) :]))
    if len(for_jpeg):
        series += _jpeg_series(for_jpeg, certificate.eta)
    return Chart(series, (certificate.mean_code_length, certificate.flips / certificate.frames), certificate.eta)


def _price_chart(prices: Sequence[Price], certificate: Certificate) -> Chart:
    standard = [(each.standard_length, each.eta) for each in prices if each.standard_length]
    ours = Series("forecast", "ours", [(each.code_length, each.eta) for each in prices])
    highest = max([certificate.eta, *(each.eta for each in prices)])
    chosen = certificate.mean_code_length, certificate.eta
    return Chart([ours, Series("the best standard codec", "jpeg", standard)], chosen, highest / HEADROOM)


def _jpeg_series(frames: Subset, eta: float) -> list[Series]:
    files, scans = [], []
    for quality in _JPEG_QUALITIES:
        degrade = partial(through_jpeg, quality=quality, sampling="444" if quality > 90 else "420")
        answers = np.concatenate(list(frames.degraded(degrade, f"trying JPEG at quality {quality}")))
        rate = float(frames.losses(answers).mean())
        whole, headerless = jpeg_lengths(frames.each(), **degrade.keywords)
        files.append((whole, rate))
        if headerless < whole:  # a large file gains more from code tables of its own than its header costs
            scans.append((headerless, rate))
        if rate > HEADROOM * eta:  # off the chart
            break
    return [Series("JPEG at fixed qualities", "jpeg", files), Series("JPEG without its header", "headerless", scans)]


def _figures(evidence: Evidence, row: int) -> Iterator[Figure]:
    """A tested frame's original, and then each of its rungs."""
    bundle, tested, endings, _ = evidence
    predictor, original = bundle.predictor, np.array(tested.frames[tested.positions[row]])
    yield Figure(original, original, predictor.served(tested.answers[row], None))
    arriving = OpenFrame(Receiver(bundle.policy))
    for rung, piece in enumerate(bundle.policy.pieces(original)):
        arriving.receive(piece.payload, sigma_code(piece.sigma2), piece.exact)
        answer = bundle.judge([arriving])[0].answer
        flipped, unsent = predictor.task.flipped(answer, tested.answers[row]), rung >= endings.rounds[row]
        yield Figure(arriving.frame, original, predictor.served(answer, None), arriving.code_length, flipped, unsent)
        if arriving.complete:
            return


def _pair(evidence: Evidence, row: int, figures: list[Figure]) -> tuple[Figure, Figure]:
    """A flipped frame's original and its last round, with the boxes that made it flip."""
    bundle, tested, endings, _ = evidence
    predictor, original, served = bundle.predictor, figures[0], figures[endings.rounds[row]]
    if not isinstance(task := predictor.task, Detect):
        return original, served
    lost, invented = (
        predictor.served(Boxes(tuple(boxes(endings.answers[row], tested.answers[row]))), None).outlines
        for boxes in (task.lost_boxes, task.invented_boxes)
    )
    return original._replace(wrong=lost), served._replace(wrong=invented)


def _classes(evidence: Evidence, certificate: Certificate) -> list[tuple[str, int, int, float | None]]:
    """Each class's name, frames, losses and own η: the protected ones first, then those that are lost most."""
    bundle, tested, endings, _ = evidence
    task, protect = bundle.predictor.task, {each.column: each.eta for each in certificate.protected}
    frames, losses = Counter[int](), Counter[int]()
    for served, original in zip(endings.answers, tested.answers, strict=True):
        frames.update(groups := task.groups(original))
        losses.update(column for column in groups if task.lost(served, original, column))
    present = sorted(frames, key=lambda column: (column not in protect, -losses[column], -frames[column]))
    return [(bundle.predictor.classes(at).name, frames[at], losses[at], protect.get(at)) for at in present]


def _boxes(evidence: Evidence) -> list[tuple[str, int, int, int]]:
    """For a detector, each class's name, and its boxes: those of the originals, those lost and those invented."""
    bundle, tested, endings, _ = evidence
    predictor, task = bundle.predictor, bundle.predictor.task
    if not isinstance(task, Detect):
        return []
    pairs = list(zip(endings.answers, tested.answers, strict=True))
    found = Counter(column for original in tested.answers for column in predictor.served(original, None).classes)
    lost = Counter(box.column for pair in pairs for box in task.lost_boxes(*pair))
    invented = Counter(box.column for pair in pairs for box in task.invented_boxes(*pair))
    return [
        (predictor.classes(at).name, found[at], lost[at], invented[at]) for at, _ in (found + invented).most_common()
    ]
