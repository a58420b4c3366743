"""The page's sections. It has no script and fetches nothing, and all text passes through `_text`."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from html import escape
from importlib import resources
from pathlib import Path

import numpy as np

from edgepacb.frames import Frame
from edgepacb.policy import Policy
from edgepacb.storage.files import write_atomically
from edgepacb.text import printable
from edgepacb_server.bundle.certificate import Certificate, amount, percent
from edgepacb_server.calibration import baseline
from edgepacb_server.calibration.certifying import Evidence
from edgepacb_server.inference.subset import Subset
from edgepacb_server.report.chart import HEADROOM, Series, chart
from edgepacb_server.report.pictures import picture

_JPEG_QUALITIES = (98, 94, 90, 75, 50, 25, 12, 8, 5, 2)
_JPEG_FRAMES, _COSTLY_JPEG_FRAMES = 4000, 200
_EXAMPLES = (0.1, 0.6, 0.9, 0.99)  # quantiles of the rounds that frames took
_FLIPS_SHOWN = 24
_CLASSES_SHOWN = 30
_CONTENT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_report(path: Path, outcome: Evidence, names: Sequence[str]) -> None:
    """`names` has one for each calibration frame."""
    bundle = outcome.bundle
    assert bundle.certificate is not None
    sections = {
        "The certificate": _certificate(outcome, bundle.certificate),
        "Bytes against flips": _trade_off(outcome, bundle.certificate),
        "What each rung looks like": _rungs(outcome),
        "The frames that flipped": _flipped(outcome, names),
        "Flips by class": _classes(outcome),
    }
    page = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_POLICY}">'
        f"<title>edgepacb certificate {bundle.id}</title>"
        f"<style>{resources.files(__package__).joinpath('style.css').read_text(encoding='utf-8')}</style></head><body>"
        f'<h1>Certificate {bundle.id}</h1><p class="soft">{_text(bundle.describe_policy())}</p>'
        + _headline(bundle.certificate)
        + "".join(f"\n<h2>{title}</h2>{body}" for title, body in sections.items())
        + "</body></html>\n"
    )
    write_atomically(path, page.encode())


def _headline(certificate: Certificate) -> str:
    figures = {
        f"of labels flip at most, with {percent(1 - certificate.delta)} confidence": percent(certificate.eta),
        "payload bytes a frame": amount(certificate.mean_code_length),
        "rounds a frame": f"{certificate.mean_rounds:.2f}",
        "bytes a frame if sent losslessly": amount(certificate.mean_exact_length),
    }
    cards = "".join(f"<div><strong>{value}</strong><span>{title}</span></div>" for title, value in figures.items())
    return f'<div class="figures">{cards}</div>'


def _certificate(outcome: Evidence, certificate: Certificate) -> str:
    statements = "".join(f"<p>{_text(line)}</p>" for line in certificate.statements())
    warnings = "".join(f'<p class="bad">Warning: {_text(warning)}</p>' for warning in certificate.warnings)
    assumptions = "".join(f"<li>{_text(assumption)}</li>" for assumption in certificate.assumptions)
    classifier = outcome.bundle.classifier
    thresholds = [
        f"{classifier.class_names[column]} from {p:g}" for column, p in classifier.decision.thresholds.items()
    ]
    facts = {
        "Decision": ", ".join([*thresholds, "else the top score"]) if thresholds else "the top score",
        "Method": certificate.method,
        "Model": certificate.model_digest or f"no digest; known by its scores on {len(classifier.probes)} probe frames",
        "Policy": certificate.policy_digest,
    }
    rows = "".join(f"<tr><th>{name}</th><td>{_text(value)}</td></tr>" for name, value in facts.items())
    return f'{statements}{warnings}<p>It assumes:</p><ul>{assumptions}</ul><table class="facts">{rows}</table>'


def _trade_off(outcome: Evidence, certificate: Certificate) -> str:
    spots = [(point.code_length, point.flip_rate) for point in outcome.curve]
    passed = sum(point.passed for point in outcome.curve)
    series = [Series("settings that passed", "ours", spots[:passed])]
    if passed < len(spots):
        series.append(Series("bolder settings", "failed", spots[max(0, passed - 1) :]))
    note = "Counted on the held-out frames."
    if baseline.suits_jpeg(outcome.bundle.policy.spec):
        count = min(certificate.frames, _COSTLY_JPEG_FRAMES if outcome.tested.costly else _JPEG_FRAMES)
        series += _jpeg_series(outcome.tested[:count], certificate.eta)
        note += f" JPEG was tried on {count:,} of them." if count < certificate.frames else ""
    else:
        note += " JPEG is left out, since it takes only 8-bit grey or colour images."
    chosen = (outcome.chosen.point.code_length, outcome.chosen.point.flip_rate)
    drawing = chart(series, chosen, certificate.eta, certificate.allowed / certificate.frames)
    return f'{drawing}<p class="soft">{note}</p>'


def _jpeg_series(part: Subset, eta: float) -> list[Series]:
    files, scans = [], []
    for quality in _JPEG_QUALITIES:
        degrade = partial(baseline.through_jpeg, quality=quality, sampling="444" if quality > 90 else "420")
        columns = np.concatenate(list(baseline.degraded_columns(part, degrade, f"trying JPEG at quality {quality}")))
        rate = float(np.mean(columns != part.columns))
        whole, headerless = baseline.jpeg_lengths(part.each(), **degrade.keywords)
        files.append((whole, rate))
        scans.append((headerless, rate))
        if rate > HEADROOM * eta:  # off the chart
            break
    return [Series("JPEG at fixed qualities", "jpeg", files), Series("JPEG without its header", "headerless", scans)]


def _rungs(outcome: Evidence) -> str:
    policy, rounds = outcome.bundle.policy, outcome.chosen.endings.rounds
    heads = ["original"]
    for number, target in enumerate(policy.ladder, 1):
        title = f"σ² ≤ {target:g}" if target else "exact"
        heads.append(f"{title}<br><small>{np.mean(rounds == number):.1%} end here</small>")
    by_depth = np.argsort(rounds, kind="stable")
    examples = by_depth[np.quantile(np.arange(len(rounds)), _EXAMPLES).astype(int)]
    rows = []
    for row in dict.fromkeys(examples.tolist()):
        original = _original(outcome, row)
        cells = [_figure(outcome, original, original, outcome.tested.columns[row])]
        for number, (frame, length) in enumerate(_decodings(policy, original), 1):
            column = outcome.bundle.classifier.columns(frame[np.newaxis])[0]
            wrong, unsent = column != outcome.tested.columns[row], number > rounds[row]
            cells.append(_figure(outcome, frame, original, column, length, wrong=wrong, unsent=unsent))
        rows.append(cells)
    note = '<p class="soft">From easy frames to hard ones. Faded rungs were never asked for.</p>'
    return note + _table(heads, rows, "rungs")


def _flipped(outcome: Evidence, names: Sequence[str]) -> str:
    tested, endings = outcome.tested, outcome.chosen.endings
    rows = np.flatnonzero(endings.columns != tested.columns)
    if not rows.size:
        return "<p>None did.</p>"
    pairs = []
    for row in rows[:_FLIPS_SHOWN]:
        original = _original(outcome, row)
        frame, length = list(_decodings(outcome.bundle.policy, original))[endings.rounds[row] - 1]
        before = _figure(outcome, original, original, tested.columns[row])
        after = _figure(outcome, frame, original, endings.columns[row], length, wrong=True)
        pairs.append(f"<div><small>{_text(names[tested.positions[row]])}</small>{before}{after}</div>")
    some = f" These are {_FLIPS_SHOWN} of the {len(rows):,}." if len(rows) > _FLIPS_SHOWN else ""
    note = f'<p class="soft">Each original, beside what the server had when it stopped.{some}</p>'
    return f'{note}<div class="pairs">{"".join(pairs)}</div>'


def _classes(outcome: Evidence) -> str:
    originals, bundle = outcome.tested.columns, outcome.bundle
    names, protect = bundle.classifier.class_names, bundle.goal.protect
    frames = np.bincount(originals, minlength=len(names))
    flips = np.bincount(originals[outcome.chosen.endings.columns != originals], minlength=len(names))
    present = sorted(
        np.flatnonzero(frames).tolist(), key=lambda column: (column not in protect, -flips[column], -frames[column])
    )
    rows = [
        [
            _text(names[column]),
            f"{frames[column]:,}",
            f"{flips[column]:,}",
            percent(flips[column] / frames[column]),
            f"at most {percent(protect[column])}" if column in protect else '<span class="soft">no</span>',
        ]
        for column in present[:_CLASSES_SHOWN]
    ]
    more = f" {len(present) - _CLASSES_SHOWN:,} further classes are left out." if len(present) > _CLASSES_SHOWN else ""
    note = f'<p class="soft">By the original\'s label. Only a protected class has a bound of its own.{more}</p>'
    return note + _table(["class", "frames", "flips", "rate", "protected"], rows, "classes")


def _original(outcome: Evidence, row: int) -> Frame:
    return np.array(outcome.tested.frames[outcome.tested.positions[row]])


def _decodings(policy: Policy, frame: Frame) -> Iterator[tuple[Frame, int]]:
    """What the server holds after each round, and the bytes so far."""
    decoder, length = policy.codec.decoder(), 0
    for piece in policy.pieces(frame):
        length += len(piece.payload)
        yield decoder.feed(piece.payload, piece.exact), length


def _figure(
    outcome: Evidence,
    frame: Frame,
    original: Frame,
    column: int,
    length: int | None = None,
    *,
    wrong: bool = False,
    unsent: bool = False,
) -> str:
    name = _text(outcome.bundle.classifier.class_names[column])
    caption = (f'<b class="bad">{name}</b>' if wrong else name) + ("" if length is None else f"<br>{length:,} bytes")
    shown = picture(frame, original, outcome.bundle.policy.spec)
    return f'<figure class="{"unsent" if unsent else ""}">{shown}<figcaption>{caption}</figcaption></figure>'


def _table(heads: Iterable[str], rows: Iterable[Iterable[str]], style: str) -> str:
    head = "".join(f"<th>{cell}</th>" for cell in heads)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="wide"><table class="{style}"><tr>{head}</tr>{body}</table></div>'


def _text(text: str) -> str:
    return escape(printable(text))
