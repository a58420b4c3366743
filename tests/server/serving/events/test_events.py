"""From answers to events, and what becomes of them in the results."""

import io
import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from edgepacb import Agent
from edgepacb.cli import main
from edgepacb.protocol.answers import Box, Boxes
from edgepacb.protocol.messages import FeedGap
from edgepacb_server.serving.events import tracker
from edgepacb_server.serving.events.pace import Cadence
from edgepacb_server.serving.events.timeline import EventLog, EventQuery
from edgepacb_server.serving.guarantee.cameras import LateVisit
from edgepacb_server.serving.incoming import Identity
from edgepacb_server.serving.results import rotation
from edgepacb_server.serving.results.store import ResultStore
from tests import toy
from tests.live import rows, serving
from tests.processes import eventually
from tests.receiver import Receiver
from tests.visits import START, get, play, site, visitor

SPANS = f"SELECT class_name, started_at - {START}, ended_at - {START} FROM events ORDER BY started_at"


def spans(live, count):
    """Of so many events, once they have all ended."""
    eventually(lambda: len(rows(live.results, "SELECT id FROM events WHERE ended_at NOT NULL")) >= count)
    return [tuple(row.values()) for row in rows(live.results, SPANS)]


def test_a_gap_of_two_seconds_parts_the_events_of_a_class(tmp_path):
    with serving(*site(tmp_path)) as live, Agent(live.url, feed="gate") as agent:
        play(agent, ".12...3cc..4.....")
        assert spans(live, 3) == [("person", 0.5, 3), ("car", 3.5, 4), ("person", 5.5, 5.5)]


def test_an_event_keeps_its_best_frame_with_its_boxes(tmp_path):
    with serving(*site(tmp_path)) as live, Agent(live.url, feed="gate") as agent:
        frames = [visitor(level).repeat(2, axis=1) for level in (80, 95, 85)]
        _, best, _ = (agent.classify(frame, captured_at=START + at) for at, frame in enumerate(frames))
        (event,) = get(live, "/events").json()
        picture = np.array(Image.open(io.BytesIO(get(live, event["picture"]).data)), float)
    assert (event["feed"], event["ended_at"], event["late"]) == ("gate", None, False)
    assert (event["score"], event["answer"]["detections"][0]["box"]) == (best.detections[0].score, [0, 0, 8, 4])
    assert picture.shape == (120, 240, 3)
    assert picture[20, 40] == pytest.approx([95] * 3, abs=3)
    assert picture[0, 40, 0] - picture[0, 40, 2] > 100  # the box is yellow


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        ("lead", "--alarm-above 10", ["alarm"]),
        ("lead", "--tolerance 3", []),
        ("model", "--protect 1=0.5", ["1"]),
        ("model", "", []),
        ("findings", "--task labels --threshold 1=0.5", ["1"]),
    ],
)
def test_each_task_has_events_for_what_it_watches(tmp_path, model, options, expected):
    arguments = (f"tests.toy:{model}", "--eta", 0.001, "--shape", "8,8", "--state", tmp_path, *options.split())
    with serving(*arguments) as live, Agent(live.url) as agent:
        for column in (0, 1, 0):
            agent.classify(visitor(120, column), captured_at=START)
        assert [event["class_name"] for event in get(live, "/events").json()] == expected


def test_an_event_outlasts_a_restart_and_a_quiet_feed_ends_it(tmp_path, monkeypatch):
    with serving(*site(tmp_path)) as live, Agent(live.url, feed="gate") as agent:
        play(agent, "11")
    monkeypatch.setattr(tracker, "_QUIET_SECONDS", 0.2)
    with serving(*site(tmp_path)) as live, Agent(live.url, feed="gate") as agent:
        play(agent, "11", START + 1)
        assert spans(live, 1) == [("person", 0, 1.5)]


def test_frames_that_come_late_join_the_events_of_their_own_time(tmp_path):
    with serving(*site(tmp_path)) as live, Agent(live.url, feed="gate") as agent:
        play(agent, "11.....", START + 100)
        assert spans(live, 1) == [("person", 100, 100.5)]
        play(agent, "1.....")
        play(agent, "11", START + 98)
        assert spans(live, 2) == [("person", 0, 0), ("person", 98, 100.5)]


def test_a_backlog_that_bridges_two_events_makes_them_one_and_both_keep_their_alerts(tmp_path):
    with Receiver() as receiver, serving(*site(tmp_path), "--webhook", receiver.url) as live:
        with Agent(live.url, feed="gate") as agent:
            play(agent, "191")
            play(agent, "11", START + 6)
            second, first = get(live, "/events").json()
            play(agent, "1" * 9, START + 1.5)
            play(agent, "1.....", START + 7)
            eventually(lambda: not rows(live.results, "SELECT id FROM events WHERE owed OR ended_at IS NULL"))
        assert spans(live, 1) == [("person", 0, 7)]
        assert [get(live, f"/events/{first['id']}").json()[key] for key in ("id", "score")] == [
            second["id"],
            first["score"],
        ]
        assert get(live, first["picture"]).data == get(live, second["picture"]).data
    posts = {(post["id"], post["type"]) for post in receiver.posts}
    assert posts == {(each["id"], kind) for each in (first, second) for kind in ("start", "end")}


def test_at_a_slow_pace_an_event_lasts_until_a_frame_shows_it_over_even_across_a_restart(tmp_path, monkeypatch):
    for name in ("_QUIET_SECONDS", "_AWAY_SECONDS"):
        monkeypatch.setattr(tracker, name, 0.0)
    with Receiver() as receiver:
        for script, start in (("...111", 0), ("11.1.", 60)):
            with serving(*site(tmp_path), "--webhook", receiver.url) as live, Agent(live.url, feed="tank") as agent:
                for number, sign in enumerate(script):
                    play(agent, sign, START + start + 10 * number)
                    time.sleep(0.1)  # for the server's upkeep
                if start:
                    assert spans(live, 2) == [("person", 30, 70), ("person", 90, 90)]
                    eventually(lambda: len(receiver.posts) >= 4)
    assert [post["ended_at"] - START for post in receiver.posts if post["type"] == "end"] == [70, 90]


@pytest.mark.parametrize(
    ("times", "seconds"),
    [([0, 10], 0), ([0, 10.4, 20.4, 40], 10), ([0, 10, 20, 21], 0), ([0, 900, 1800], 0), (range(0, 4500, 900), 900)],
)
def test_only_steady_pauses_are_a_pace(times, seconds):
    pace = Cadence()
    for at in times:
        pace.see(at, at)
    assert pace.seconds == pytest.approx(seconds)


def test_a_visit_that_only_an_audit_found_is_a_late_event(tmp_path):
    with serving(*site(tmp_path)) as live, Agent(live.url, feed="gate") as agent:
        play(agent, "..")
    with serving(*site(tmp_path)) as live:
        bundle, feed = live.guarantee.bundle, live.server.pipeline.feeds.by_name["gate"]
        found = bundle.predictor.classes(0), START - 60, visitor(), Boxes((Box(0, 0.9, 0, 0, 4, 4),))
        live.server.pipeline._late.append(LateVisit(feed, Identity("s", bytes(8), 0), bundle, *found))
        with Agent(live.url, feed="gate") as agent:
            play(agent, ".")
        assert spans(live, 1) == [("person", -60, -60)]
        assert get(live, "/events").json()[0]["late"] is True


def test_events_are_rotated_listed_merged_and_pruned_with_the_results(tmp_path):
    with serving(*site(tmp_path)) as live, Agent(live.url, feed="gate") as agent:
        path = tmp_path / "state" / "results.db"
        for script, start in (("1.....c.....", 0), ("1.....", -50)):
            play(agent, script, START + start)
            eventually(lambda: not rows(path, "SELECT id FROM events WHERE ended_at IS NULL"))
            rotation.rotate(path)
        play(agent, "1", START + 50)
        rotation.rotate(path)
        listed = get(live, "/events").json()
        assert [event["started_at"] - START for event in listed] == [50, 3, 0, -50]
        assert [row["id"] for row in rows(path, "SELECT id FROM events")] == [listed[0]["id"]]
        assert {get(live, event["picture"]).status for event in listed} == {200}
        assert main(["merge", *map(str, [*path.parent.glob("results*.db")] * 2), "-o", str(tmp_path / "all.db")]) == 0
        rotation.prune(path, rotation.Limit(size=0), 0)
        assert (len(get(live, "/events").json()), get(live, listed[1]["picture"]).status) == (1, 404)
    assert len(rows(tmp_path / "all.db", "SELECT id FROM events")) == 4


def test_gaps_are_rotated_and_pruned_too_and_one_that_grew_is_listed_once(tmp_path):
    with closing(ResultStore(path := tmp_path / "r.db")) as store:
        for end in (2000, 5000):
            store.note_gaps("gate", "s", [FeedGap(1000, end, "camera down")])
            rotation.rotate(path)
    assert [gap["ended_at"] for gap in EventLog(path).gaps(EventQuery())] == [5]
    rotation.prune(path, rotation.Limit(size=0), 0)
    assert EventLog(path).gaps(EventQuery()) == []


def test_the_list_is_filtered_and_paged(tmp_path):
    with serving(*site(tmp_path)) as live:
        for feed in ("gate", "shed"):
            with Agent(live.url, feed=feed) as agent:
                play(agent, "1.....c.....1")

        def listed(query):
            return [(each["feed"], each["started_at"] - START) for each in get(live, f"/events?{query}").json()]

        assert listed("feed=shed&class=person") == [("shed", 6), ("shed", 0)]
        assert sorted(listed(f"since={START + 1}&until={START + 6}")) == [("gate", 3), ("shed", 3)]
        assert listed("feed=' OR 1 --") == []
        last = get(live, "/events?limit=3").json()[-1]
        assert listed("limit=3") + listed(f"until={last['started_at']}&before={last['id']}") == listed("")
        assert [get(live, f"/events?{query}").status for query in ("since=noon", "limit=0", "until=nan")] == [400] * 3


def test_no_filter_reads_the_pictures_of_events_that_it_leaves_out(tmp_path, monkeypatch):
    with serving(*site(tmp_path)):
        plans = []

        def explain(file, query, values, **_):
            with closing(sqlite3.connect(file)) as sql:
                plans.extend(row[-1] for row in sql.execute(f"EXPLAIN QUERY PLAN {query}", values))
            return []

        monkeypatch.setattr("edgepacb_server.serving.events.timeline._rows", explain)
        EventLog(tmp_path / "state" / "results.db").events(EventQuery("gate", "car"))
    assert len(plans) == 1 and "USING INDEX events_by_time" in plans[0]


def test_with_results_off_there_are_no_events(toy_bundle, capsys):
    with serving(toy_bundle, "--results", "off") as live, Agent(live.url) as agent:
        agent.classify(toy.frames(1, seed=0)[0])
        assert (get(live, "/events").status, get(live, "/site").json()["changes"]) == (404, None)
    assert main(["serve", str(toy_bundle), "--results", "off", "--webhook", "http://127.0.0.1:1"]) == 2
    assert "leave out --results off" in capsys.readouterr().err
