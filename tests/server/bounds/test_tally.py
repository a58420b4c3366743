import random
from collections import deque

import pytest
from scipy.stats import binomtest

from edgepacb.errors import InputError
from edgepacb_server.bounds.tally import ROWS, Tally

AIM = DELTA = 0.05


def test_reference_values():
    chances = [Tally(AIM, DELTA, reported).chance() for reported in (20, 200, 2000)]
    assert chances == pytest.approx([1, 0.678946, 0.134389], abs=1e-6)
    assert Tally(AIM, DELTA).stakes(chances[2])[5:8] == pytest.approx([0, 10.6819, 7.8860], abs=1e-4)


def test_an_audit_counts_as_a_miss_until_it_returns():
    tally = Tally(AIM, DELTA)
    assert [tally.draw(1.0, coin=0.999), tally.draw(1.0, coin=0.0), tally.bound] == [True, True, 2]
    tally.settle(1.0, missed=True)
    tally.settle(1.0, missed=False)
    assert tally.bound == 0 and tally.rows == pytest.approx(Tally(AIM, DELTA).rows)


def test_a_suspect_that_cannot_be_audited_counts_in_every_row():
    tally = Tally(AIM, DELTA, 2000)
    assert not any(tally.draw(0.0, coin=0.0) for _ in range(300))
    assert tally.bound == 300 and tally.rows == [2**row + 300 for row in range(ROWS)]


def test_innocent_suspects_leave_the_bound_within_the_aim_for_few_audits():
    tally, coins, audits = Tally(AIM, DELTA, 2000), random.Random(0), 0
    for _ in range(4000):
        if tally.draw(chance := tally.chance(), coins.random()):
            tally.settle(chance, missed=False)
            audits += 1
    assert tally.bound == 64 and audits < 600


def test_an_impossible_tally_is_refused():
    with pytest.raises(InputError, match="a tally needs"):
        Tally(0.0, DELTA)


class PlainOdds(Tally):
    def stakes(self, chance):
        return [1 / chance - 1 if chance > floor else 0.0 for floor in self._floors]


class NoFee(Tally):
    def draw(self, chance, coin):
        self.unseen += coin >= chance
        return coin < chance and super().draw(chance, coin)


class PaysLate(Tally):
    def draw(self, chance, coin):
        return coin < chance or super().draw(chance, coin)

    def settle(self, chance, missed):
        super().draw(chance, 0.0)
        super().settle(chance, missed=missed)


class IgnoresRations(Tally):
    def draw(self, chance, coin):
        self.priced_at = self.chance()
        return super().draw(self.priced_at, 0.0 if coin < chance else 1.0)

    def settle(self, chance, missed):
        super().settle(self.priced_at, missed=missed)


class Forgives(Tally):
    forgave = False

    def settle(self, chance, missed):
        self.forgave = not self.forgave
        super().settle(chance, missed=missed and not self.forgave)


class WholeDelta(Tally):
    def __post_init__(self):
        self.delta *= ROWS * 0.9999
        super().__post_init__()


def is_broken(kind, seed, suspects=300, delay=0, ration=1.0):
    """Whether the bound ever fails, where every suspect hides a visit."""
    tally, coins, open_audits, missed = kind(AIM, DELTA, 2000), random.Random(seed), deque(), 0
    for number in range(suspects):
        if tally.draw(chance := min(ration, tally.chance()), coins.random()):
            open_audits.append((number + delay, chance))
        else:
            missed += 1
        if missed > tally.bound:
            return True
        if open_audits and open_audits[0][0] <= number:
            tally.settle(open_audits.popleft()[1], missed=True)
    return False


def too_often(kind, runs, **conditions):
    broken = sum(is_broken(kind, seed, **conditions) for seed in range(runs))
    return binomtest(broken, runs, DELTA, alternative="greater").pvalue < 0.001


@pytest.mark.parametrize("conditions", [{}, {"delay": 80}, {"ration": 0.02}], ids=str)
def test_the_bound_holds_where_every_suspect_hides_a_visit(conditions):
    assert not too_often(Tally, 40, **conditions)


@pytest.mark.parametrize(
    ("bug", "runs", "conditions"),
    [
        (PlainOdds, 20, {}),
        (NoFee, 20, {}),
        (PaysLate, 20, {"delay": 80}),
        (IgnoresRations, 20, {"ration": 0.02}),
        (Forgives, 200, {"suspects": 150}),
        (WholeDelta, 500, {"suspects": 150}),
    ],
)
def test_each_known_bug_breaks_the_bound(bug, runs, conditions):
    assert too_often(bug, runs, **conditions)
