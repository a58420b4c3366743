"""What is proved of a feed so far, and what is not covered, in sentences that its owner can repeat."""

import time
from typing import Any, NamedTuple

from edgepacb.codecs.video import VideoParams
from edgepacb_server.bundle.video import describe_base
from edgepacb_server.serving.feeds import Feed
from edgepacb_server.serving.guarantee.accounts import Account
from edgepacb_server.serving.guarantee.guarantee import Guarantee
from edgepacb_server.steering.camera import SteeredCamera
from edgepacb_server.steering.recording import ENOUGH

_FEW = 20  # misses, up to which a bound says something however few were reported
_MOST_CLASSES = 3  # that get a sentence each; the status's JSON has them all
_MODEL = "mistakes that the model would also make on the originals"
_VISITS = "visits that fall between two ticks or hardly change the picture, and a second visitor beside a reported one"


class Misses(NamedTuple):
    """One class's tally for a month."""

    class_name: str | None  # None for any class
    month: str
    reported: int
    late: int
    missed_at_most: int


def statement(guarantee: Guarantee, feed: Feed) -> dict[str, Any]:
    """The status's keys for a feed. Any thread may ask."""
    account = guarantee.account_of(feed) if feed.stream else None
    camera = guarantee.cameras.find(feed) if guarantee.base.policy.video else None
    misses = _misses(guarantee, camera) if camera or (account and not account.ended_under) else []
    sentences = [_flips(guarantee, feed, account), *_weakest(misses, video=bool(camera))]
    if account and not account.ended_under:
        sentences.append(f"Each figure holds with {100 * (1 - account.ledger.promise.delta):g}% confidence.")
    uncovered = [_MODEL, "frames that were dropped", *[_VISITS] * bool(camera and misses)]
    if feed.packets_under and feed.packets_under.policy.length:
        uncovered.append("packets that a lower cap cut short")
    return {
        "promise": " ".join(sentences),
        "not_covered": f"Not covered: {'; '.join(uncovered)}.",
        "misses": [each._asdict() for each in misses],
        "quality": camera and VideoParams.unpack(camera.policy.params).quality,
        "steering": camera and _steering(camera),
    }


def _misses(guarantee: Guarantee, camera: SteeredCamera | None) -> list[Misses]:
    classes = guarantee.base.predictor.classes
    if camera:
        return [
            Misses(
                None if c is None else classes(c).name, month, each.reported, each.late, camera.visits.bound(month, c)
            )
            for month, tallies in list(camera.visits.months.items())[-1:]
            for c, each in tallies.items()
        ]
    month, tallies = guarantee.protected.month, guarantee.protected.tallies
    return [
        Misses(classes(column).name, month, each.reported, 0, each.bound) for column, each in tallies.items() if month
    ]


def _flips(guarantee: Guarantee, feed: Feed, account: Account | None) -> str:
    if account and account.ended_under:
        return "Its promise has ended, so nothing is proved about its answers since."
    if account is None:
        if guarantee.promise and feed.stream:
            return "No frame has been answered yet."
        bundle = feed.packets_under or guarantee.bundle
        if guarantee.without_ledger(bundle) == "none":
            return "Nothing checks its answers, so nothing is proved about them."
        most = f"{100 * bundle.goal.eta:g}%"
        return f"If its frames are like the calibration's, compression changes at most {most} of its answers."
    ledger, since = account.ledger, time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(account.since))
    which = "in which something happened" if guarantee.base.policy.video else "of all this model's feeds"
    frames, (eta, _, slack) = f"{ledger.frames:,} frames {which} since {since}", ledger.promise
    if ledger.proved < 1:
        return f"Compression changed the answer to at most {ledger.proved:.1%} of the {frames}."
    return (
        f"The {frames} are too few to prove how often compression changed an answer; "
        f"{round(slack / eta):,} will prove at most {200 * eta:g}%."
    )


def _weakest(misses: list[Misses], *, video: bool) -> list[str]:
    """A sentence for each class, or of many for the one whose bound says least."""
    if len(misses) <= _MOST_CLASSES:
        return [_missed(each, video=video) for each in misses]
    weakest = max(misses, key=lambda each: each.missed_at_most / (each.reported + 1))
    return [
        f"Of {len(misses)} watched classes, {weakest.class_name} has the weakest bound.",
        _missed(weakest, video=video),
    ]


def _missed(misses: Misses, *, video: bool) -> str:
    name, month, reported, late, missed = misses
    what = f"visits by {name or 'anything'}" if video else f"frames of {name}"
    said = f"In {month}, {what}: {reported:,} reported" + f" ({late:,} of them late)" * bool(late)
    if missed > max(reported, _FEW):
        mend = (
            "if something moves all the time, hide it with the agent's --ignore"
            if video
            else "a smaller --slack audits more"
        )
        return f"{said}, and there is no useful bound on those missed (at most {missed:,}); {mend}."
    if not missed:
        return f"{said}, and none missed."
    return f"{said}, and at most {missed:,} missed" + (f" ({missed / reported:.1%})." if missed < reported else ".")


def _steering(camera: SteeredCamera) -> dict[str, Any]:
    steering, recording = camera.steering, camera.recording
    base = describe_base(*camera.base)
    if recording and recording.full:
        words = f"It is being tuned, and meanwhile sends {base}."
    elif recording:
        words = f"It has {recording.active} of the {ENOUGH} frames with activity that tuning needs, and sends {base}."
    else:
        origin = "its own frames" if camera.tunings else "the bundle's recording"
        words = (
            f"It was tuned on {origin}, and sends {base}"
            + ", which is finer for now" * bool(steering.course.octaves)
            + "."
        )
    return {"words": words, "tunings": camera.tunings, "octaves": steering.course.octaves, "recording": bool(recording)}
