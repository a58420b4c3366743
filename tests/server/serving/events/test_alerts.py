"""Each event's start and end, at a webhook and at a broker."""

import base64
import json
import threading

import pytest

from edgepacb import Agent
from edgepacb.errors import UsageError
from edgepacb_server.serving.events import alerts
from tests.live import rows, serving
from tests.mosquitto import Mosquitto, Program
from tests.processes import Serve, eventually
from tests.receiver import Receiver
from tests.visits import START, get, play, site

THREE = "11.....22.....33....."
HOSTILE = 'a/+/#<b>"\\ é'


def kinds(posts):
    by_event = {}
    for post in posts:
        by_event.setdefault(post["started_at"] - START, []).append(post["type"])
    return by_event


def test_three_visits_give_three_events_and_six_posts(tmp_path):
    with Receiver() as receiver:
        hook = receiver.url.replace("//", "//me:p%40ss@")
        with serving(*site(tmp_path), "--webhook", hook) as live, Agent(live.url, feed=HOSTILE) as agent:
            play(agent, THREE)
            eventually(lambda: not rows(live.results, "SELECT id FROM events WHERE owed OR ended_at IS NULL"))
            assert {get(live, post["picture"]).headers["Content-Type"] for post in receiver.posts} == {"image/jpeg"}
    assert kinds(receiver.posts) == {at: ["start", "end"] for at in (0, 3.5, 7)}
    assert {post["id"] for post in receiver.posts} == {row["id"] for row in rows(live.results, "SELECT id FROM events")}
    assert {(post["feed"], post["class_name"]) for post in receiver.posts} == {(HOSTILE, "person")}
    assert receiver.logins == {f"Basic {base64.b64encode(b'me:p@ss').decode()}"}


def test_every_post_arrives_though_the_receiver_was_down_and_the_server_killed(tmp_path):
    receiver = Receiver()
    arguments = (*site(tmp_path), "--webhook", receiver.url)
    with Serve(*arguments) as server, Agent(server.url, feed="gate") as agent:
        play(agent, THREE[:15])  # the third visit is under way
        eventually(lambda: "alerts wait for the webhook" in server.log)
        assert "secret" not in server.log
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edgepacb_server.serving.events.tracker._AWAY_SECONDS", 0.5)
        with serving(*arguments), receiver:
            eventually(lambda: len(receiver.posts) >= 6)
    assert kinds(receiver.posts) == {at: ["start", "end"] for at in (0, 3.5, 7)}


def test_a_slow_receiver_delays_no_answer_and_a_refused_event_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(alerts, "_EVENTS_AT_ONCE", 1)
    release = threading.Event()

    def status(post):
        assert release.wait(60)
        return 400 if post["started_at"] == START else 200

    with Receiver(status) as receiver, serving(*site(tmp_path), "--webhook", receiver.url) as live:
        with Agent(live.url) as agent:
            play(agent, THREE[:7])
            eventually(lambda: live.server.events.couriers[0]._job)
            play(agent, THREE[7:], START + 3.5)
        release.set()
        eventually(lambda: len(receiver.posts) == 4 and "status 400" in " ".join(live.status()["warnings"]))
    assert set(kinds(receiver.posts)) == {3.5, 7}


@pytest.mark.parametrize("url", ["ftp://127.0.0.1/x", "hook", "http://[", "file:///etc/passwd"])
def test_a_webhook_is_a_web_address(tmp_path, url):
    with pytest.raises(UsageError, match="no web address"), serving(*site(tmp_path), "--webhook", url):
        pass


def test_a_broker_gets_the_same_events_and_home_assistant_a_sensor(tmp_path):
    with Mosquitto(tmp_path) as broker, Program(broker, "#") as program:
        with serving(*site(tmp_path), "--publish", broker.url) as live, Agent(live.url, feed=HOSTILE) as agent:
            play(agent, THREE[:7])
            eventually(lambda: any(payload == b"OFF" for _, payload in program.heard))
            play(agent, "1.....", START + 1)  # it was not over after all
            eventually(lambda: [payload for _, payload in program.heard].count(b"OFF") == 2)
        with Program(broker, "homeassistant/binary_sensor/+/config") as late_comer:
            ((_, retained),) = eventually(lambda: late_comer.heard)
    config, events = json.loads(retained), [(topic, body) for topic, body in program.heard if "/events/" in topic]
    assert (config["name"], config["device"]["name"]) == ("person", HOSTILE)
    assert [payload for topic, payload in program.heard if topic == config["state_topic"]] == [b"ON", b"OFF"] * 2
    assert [json.loads(body)["type"] for _, body in events] == ["start", "end"] * 2
    assert {topic for topic, _ in events} == {"site/events/a%2F%2B%2F%23%3Cb%3E%22%5C%20%C3%A9"}
