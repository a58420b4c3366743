"""Checks that a certificate would say something: a bound on flips is empty where the answer never changes."""

import numpy as np

from edgepacb_server.bundle.certificate import percent
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.errors import CertificationError
from edgepacb_server.inference.subset import Subset


def require_variety(whole: Subset) -> None:
    """Refuse frames on which sending nothing at all would pass the test."""
    classifier = whole.classifier
    for column, threshold in classifier.decision.thresholds.items():
        if column not in whole.columns:
            raise CertificationError(
                f"none of the {len(whole):,} frames reaches the threshold of {threshold:g} for "
                f"{classifier.class_names[column]!r}, so nothing shows what compression does to one that does. Add "
                "frames of that class, and check the threshold and the scaling of the model's input"
            )
    decided = whole.columns[whole.margins > 0]  # a tie, such as a measurement of 0, is no answer of its own
    if len(np.unique(decided)) < 2:
        name = classifier.class_names[np.bincount(whole.columns).argmax()]
        raise CertificationError(
            f"the model gives all {len(whole):,} frames the same label, {name!r}, so a certificate would hold even if "
            "nothing were sent. If the frames show one scene, add frames with other answers. If the model scales its "
            "own input, give --input-divisor 1. If it gives a detector's sorted scores, an anomaly score or a "
            "measurement, wrap it in a function that gives a score for each of the answers that you act on"
        )


def rarity_warnings(whole: Subset, goal: Goal) -> list[str]:
    """Where η is so large that it would allow losing all that matters."""
    classifier = whole.classifier
    shares = np.bincount(whole.columns, minlength=len(classifier.class_names)) / len(whole)
    watched = set(classifier.decision.thresholds)
    if 1 - shares.max() <= goal.eta:  # one constant answer would do
        watched |= set(np.flatnonzero(shares).tolist())
    return [
        f"only {percent(shares[column])} of the frames are labelled {classifier.class_names[column]}, so "
        f"η = {percent(goal.eta)} allows losing all of them. To bound that, add --protect "
        f"{classifier.class_names[column]}=0.1."
        for column in sorted(watched - goal.protect.keys())
        if shares[column] <= goal.eta
    ]
