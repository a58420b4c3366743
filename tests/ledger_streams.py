"""Simulated streams that drive a real ledger, and ledgers with the faults that such a simulation must catch."""

import math
import random
from collections import deque

from edgepacb_server.bounds.ledger import Ledger, Promise

PROMISE = Promise(eta=0.05, delta=0.05, slack=100)

# A stream yields whether each frame's answer is a flip, and the risk that the stop rule sees in it. None of them heeds
# τ, so the audits alone must keep the promise.


def independent(ledger, rng):
    while True:
        risk = 4 * PROMISE.eta * rng.random()
        yield rng.random() < risk, risk


def bursty(ledger, rng):
    """Scenes of 60 frames on average. One in ten flips throughout, and the stop rule sees nothing."""
    while True:
        yield from [(rng.random() < 0.1, 0.0)] * math.ceil(rng.expovariate(1 / 60))


def shifted(ledger, rng):
    for rate, frames in ((PROMISE.eta / 2, rng.randrange(500)), (5 * PROMISE.eta, 10**9)):
        for _ in range(frames):
            yield rng.random() < rate, PROMISE.eta / 2


def adversarial(ledger, rng):
    """It reads the balance: from 90% of the capacity it flips everything, until 2% is left, and then waits."""
    while True:
        while ledger.balance > 0.02 * ledger.capacity:
            yield True, 0.0
        while ledger.balance < 0.9 * ledger.capacity:
            yield False, 0.0


STREAMS = (independent, bursty, shifted, adversarial)


class NaiveChance(Ledger):
    """Its debits equal the flips on average, which is not enough."""

    def chance(self, stake):
        return 1 / (1 + stake)


class IgnoresDelay(Ledger):
    @property
    def free(self):
        return max(0.0, self.balance)


class Forgives(Ledger):
    """Every other flip that its audits find goes unpaid."""

    found = 0

    def settle(self, audit, loss):
        self.found += loss
        super().settle(audit, loss * (self.found % 2))


FAULTS = {NaiveChance: 0, IgnoresDelay: 80, Forgives: 0}  # each with the audits' delay, in frames, that shows it


def breaks_promise(kind, stream, seed, frames, delay):
    """Whether the served flips pass ηT + B at any T."""
    ledger, rng, pending, flips = kind(PROMISE), random.Random(seed), deque(), 0
    for frame, (flipped, risk) in zip(range(1, frames + 1), stream(ledger, rng), strict=False):
        if ledger.draw(frame, risk, rng.random()):
            pending.append((frame, flipped))
        elif flipped:
            flips += 1
            if flips > PROMISE.eta * frame + PROMISE.slack:
                return True
        if pending and pending[0][0] + delay <= frame:
            ledger.settle(*pending.popleft())
    return False


def failures(kind, stream, runs, frames, delays=(0, 20, 80)):
    return sum(breaks_promise(kind, stream, seed, frames, delays[seed % len(delays)]) for seed in range(runs))
