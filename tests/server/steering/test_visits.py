"""Visits, the ticks that may hide them, and the allowance for auditing those."""

import pytest

from edgepacb_server.steering.allowance import DAILY_BYTES, Allowance
from edgepacb_server.steering.sight import Instant
from edgepacb_server.steering.visits import Visits
from tests import camera
from tests.steered import Rig

MARCH, APRIL = 1_772_323_200, 1_775_001_600


def suspects(visits, reports, ticks, times):
    seen = (visits.see(Instant("", at, at), [0] * (at in reports), changed=at in ticks, kept=True) for at in times)
    return [suspect.moment.at for each in seen for suspect in each]


def test_a_gap_of_two_seconds_ends_a_visit_and_a_report_within_two_clears_a_tick():
    visits = Visits({0: 0.05}, 0.05)
    assert suspects(visits, {10, 12, 15}, {7, 8, 17, 18, 20}, [*range(22), 18, 21]) == [7, 18]
    assert (visits.tallies(0)[0].reported, visits.bound("1970-01", 0)) == (2, 1)  # the last tick still waits


def test_each_month_has_its_own_tally_which_neither_a_backlog_nor_a_wrong_clock_loses():
    visits, times = Visits({0: 0.05}, 0.05), [MARCH, APRIL, MARCH + 9, 0, APRIL + 9, APRIL + 19]
    suspects(visits, times, times, times)
    reported = [(month, tallies[0].reported) for month, tallies in visits.months.items()]
    assert reported == [("2026-03", 2), ("1970-01", 1), ("2026-04", 3)]


def test_a_visit_that_only_an_audit_finds_is_reported_late_and_once(coarse):
    rig, frames = (
        Rig(coarse),
        [camera.scene(None)] * 4 + [camera.lurker(10), camera.lurker(30)] + [camera.lurker(30)] * 4,
    )
    served = [rig.send(frame, float(at)) for at, frame in enumerate(frames)]
    assert not served[4].boxes and rig.late == [4.0]
    assert (rig.camera.visits.tallies(0)[None].late, rig.camera.visits.bound("1970-01", None)) == (1, 0)


def test_a_tick_without_its_original_counts_as_missed_and_is_not_asked_for(coarse):
    rig = Rig(coarse)
    for at in (0, 3):
        answer = rig.bundle.predictor.decide(camera.scene(None)[None]).answers[0]
        rig.camera.answered(
            Instant("00", at, at), rig._stillness.see(camera.scene(None), 1000 * at), answer, original=False
        )
    rig.camera.lose_ticks(4)
    assert (rig.camera.errands, rig.camera.visits.bound("1970-01", None)) == ([], 5)


def test_constant_motion_spends_the_days_allowance_evenly_and_no_more():
    allowance, audits = Allowance(70_000), [0.0] * 24
    for second in range(0, 86_400, 5):
        allowance.earn(MARCH + second, 100)
        chance = allowance.ration()
        allowance.spent += chance * allowance.suspect_cost
        audits[second // 3600] += chance
    assert allowance.spent == pytest.approx(DAILY_BYTES + 17_280 * 100 / 4, rel=0.01)
    assert min(audits) > 10
    allowance.earn(MARCH + 86_400, 0)
    assert allowance.ration() == 1


def test_a_ledger_that_overdraws_the_allowance_must_widen_its_slack():
    allowance = Allowance(0)
    allowance.earn(MARCH, 4_000_000)
    assert [allowance.ledger_audited(1_000_000) for _ in range(11)] == [False] * 6 + [True] + [False] * 3 + [True]
