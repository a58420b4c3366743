import math

import pytest
from scipy.stats import binomtest

from edgepacb.errors import InputError
from edgepacb_server.bounds.ledger import MAX_SLACK, Ledger, Promise, audit_share, default_slack
from tests.ledger_streams import FAULTS, PROMISE, STREAMS, IgnoresDelay, adversarial, failures

DEFAULTS = Promise(0.01, 0.05, 1000)


def test_reference_values():
    ledger = Ledger(DEFAULTS)
    assert (ledger.capacity, ledger.rate) == (484, pytest.approx(0.00618953, abs=1e-8))
    assert (ledger.stake(0), ledger.stake(0.01)) == (242, 121)
    assert (ledger.chance(242), ledger.chance(121)) == pytest.approx((0.00793344, 0.01164126), abs=1e-8)
    assert ledger.chance(9.289952) == pytest.approx(0.1)
    assert ledger.draw("spared", 0.01, coin=0.01165) is None
    assert ledger.draw("audited", 0.01, coin=0.01164).amount == 121
    ledger.settle("audited", 1)
    assert (ledger.balance, ledger.tightening) == (363, 0)
    assert [Ledger(DEFAULTS, share).tightening for share in (0.25, 0.125)] == [0, pytest.approx(3 * math.log(2))]


def test_a_stake_is_held_from_the_end_of_its_grace_until_it_is_settled():
    ledger = Ledger(DEFAULTS)
    ledger.draw("late", 0, coin=0)
    for _ in range(31):
        ledger.earn()
    assert ledger.free == 484
    ledger.earn()
    assert ledger.free == 242
    ledger.settle("late", 0.25)
    assert ledger.free == ledger.balance == 484 - 242 / 4


def test_with_nothing_free_every_frame_is_audited_and_still_earns():
    ledger = Ledger(DEFAULTS, share=-0.5)
    assert ledger.tightening == math.inf
    assert ledger.draw("sure", 0, coin=math.nextafter(1, 0)).amount == 0
    assert ledger.balance == pytest.approx(-242 + 0.01)


@pytest.mark.parametrize("promise", [(0, 0.05, 100), (0.01, 1, 100), (0.01, 0.05, 0), (0.01, 0.05, 99.5)])
def test_an_impossible_promise_is_refused(promise):
    with pytest.raises(InputError, match="a ledger needs"):
        Ledger(Promise(*promise))


def test_the_default_slack_is_the_smallest_that_is_cheap_enough():
    slack = default_slack(0.02, 0.05, 120, 90_000)
    assert audit_share(0.02, 0.05, slack) * 90_000 <= 120 / 4 < audit_share(0.02, 0.05, slack - 1) * 90_000
    assert default_slack(0.01, 0.05, 30, 200) == 1000
    assert default_slack(0.01, 0.05, 0, 200) == MAX_SLACK


def too_often(failed, runs):
    return binomtest(failed, runs, PROMISE.delta, alternative="greater").pvalue < 0.001


@pytest.mark.parametrize("stream", STREAMS)
def test_the_promise_fails_no_more_often_than_delta(stream):
    assert not too_often(failures(Ledger, stream, runs=90, frames=3000), 90)


@pytest.mark.parametrize(("faulty", "delay"), (FAULTS | {IgnoresDelay: 120}).items())  # a delay of 80 needs more runs
def test_the_simulation_catches_a_faulty_ledger(faulty, delay):
    assert too_often(failures(faulty, adversarial, runs=60, frames=10_000, delays=[delay]), 60)
