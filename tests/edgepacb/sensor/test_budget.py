"""The budget on a simulated clock."""

import random
from bisect import bisect_left
from contextlib import closing
from itertools import accumulate

import pytest

from edgepacb.errors import StorageError, UsageError
from edgepacb.sensor import purse
from edgepacb.sensor.budget import DAY, Quota
from edgepacb.sensor.purse import COARSEST, Moment, Purse


class Site:
    """A sensor whose clocks a test sets, with a record of what it truly spent."""

    def __init__(self, folder, budget, feeds):
        self.folder, self.limit, self._feeds = folder, Quota.parse(budget), feeds
        self.now = self.booted = self.wrong_by = 0.0
        self.times, self.sizes = [], []
        self.start()

    def start(self):
        def clock():
            return Moment(str(self.booted), self.now - self.booted, self.now + self.wrong_by)

        self.purses = [Purse(self.limit, self.folder, clock, lambda: clock().uptime) for _ in range(self._feeds)]

    def kill(self):
        purse._SavedBudget.open.pop(self.limit)._database.close()

    def offer(self, feed, size):
        if sent := self.purses[feed].in_credit() and self.purses[feed].allows(size):
            self.purses[feed].spend(size)
            self.times.append(self.now)
            self.sizes.append(size)
        return sent

    def worst_span(self):
        totals = list(accumulate(self.sizes, initial=0))
        starts = (bisect_left(self.times, end - self.limit.seconds) for end in self.times)
        return max(totals[last + 1] - totals[first] for last, first in enumerate(starts))


@pytest.fixture(autouse=True)
def _no_syncing(monkeypatch):
    real = purse.Database

    def database(*arguments):
        (opened := real(*arguments))._connection.execute("PRAGMA synchronous = OFF")
        return opened

    monkeypatch.setattr(purse, "Database", database)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("5GB/month", (5e9, 31 * DAY)),
        ("2 MB / day", (2e6, DAY)),
        ("150kB/60s", (150e3, 60)),
        ("1MB/2h", (1e6, 7200)),
    ],
)
def test_a_budget_is_read(text, limit):
    assert Quota.parse(text) == limit


@pytest.mark.parametrize("text", ["5GB", "5GB/year", "/day", "5GB/0s", "1kB/day", "1MB/5m"])
def test_what_is_no_budget_is_refused(text):
    with pytest.raises(UsageError, match="budget"):
        Quota.parse(text)


def test_two_greedy_months_with_kills_reboots_and_a_wrong_date_stay_within_the_budget_and_see_every_day(tmp_path):
    site, chance, seen = Site(tmp_path, "5GB/month", 3), random.Random(1), set()
    for step in range(62 * 48):
        site.now, windy = step * 1800.0, step // 48 % 7 < 5
        for feed in range(3):
            if site.offer(feed, 9_000_000 if windy else 100_000):
                seen.add((step // 48, feed))
        if chance.random() < 0.02:
            site.kill()
            site.wrong_by = chance.choice([0, 90 * DAY, -90 * DAY])
            site.booted = chance.choice([site.booted, site.now])
            site.start()
    site.kill()
    assert 4e9 < site.worst_span() <= 5e9
    assert len(seen) == 62 * 3


def test_no_minute_exceeds_its_budget_whatever_the_messages_and_the_kills(tmp_path):
    site, chance = Site(tmp_path, "150kB/60s", 2), random.Random(2)
    for step in range(6000):
        site.now = step / 5
        site.offer(step % 2, chance.choice([300] * 20 + [5000] * 4 + [100_000]))
        if step % 150 == 0:
            site.kill()
            site.start()
    site.kill()
    assert 120_000 < site.worst_span() <= 150_000


def test_greedy_feeds_share_equally_what_a_modest_one_leaves(tmp_path):
    site = Site(tmp_path, "1MB/100s", 3)
    for step in range(3000):
        site.now = step / 10
        assert site.offer(0, 100)
        site.offer(1, 1000), site.offer(2, 20_000)
    site.kill()
    _, second, third = (each.billed for each in site.purses)
    assert second == pytest.approx(third, rel=0.05) and second + third > 2e6


def test_audits_go_first_then_quality_then_frames_and_all_come_back(tmp_path):
    site, states = Site(tmp_path, "1GB/day", 1), []
    (own,) = site.purses
    for step in range(9000):
        site.now = step * 2.0
        if (state := (own.can_spare(), own.coarseness(1000), own.in_credit())) not in states[-1:]:
            states.append(state)
        own.spend(300_000 * own.in_credit() * (step < 181))
    own.close()
    assert states[:3] == [(True, 0, True), (False, 0, True), (False, 1, True)]
    assert ((False, COARSEST, False) in states, states[-1]) == (True, (True, 0, True))


def test_two_processes_cannot_each_spend_one_budget(tmp_path, monkeypatch):
    with closing(Purse(limit := Quota.parse("1GB/day"), tmp_path)), monkeypatch.context() as patch:
        patch.setattr(purse._SavedBudget, "open", {})
        with pytest.raises(StorageError, match="Another process"):
            Purse(limit, tmp_path)
