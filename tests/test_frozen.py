"""Spools, budgets, results, state and keys as each version wrote them. They must open whole in every later release."""

import io
import shutil
from contextlib import closing

import msgpack
import numpy as np
import pytest
from PIL import Image

from edgepacb import Agent
from edgepacb.cli import main
from edgepacb.frames import FrameSpec
from edgepacb.net import keys
from edgepacb.protocol.answers import OneLabel
from edgepacb.sensor.budget import Quota
from edgepacb.sensor.purse import Moment, Purse
from edgepacb.sensor.spool import Spool
from edgepacb_server import calibrate
from edgepacb_server.bounds.ledger import Promise
from edgepacb_server.serving.events.timeline import EventLog, EventQuery
from edgepacb_server.serving.feeds import Feeds
from edgepacb_server.serving.fleet.kept import KeptPackets
from edgepacb_server.serving.guarantee.accounts import Accounts
from edgepacb_server.serving.guarantee.live_sample import LiveSample
from edgepacb_server.serving.guarantee.standing import SavedStanding, Standing
from edgepacb_server.serving.incoming import Identity
from edgepacb_server.serving.state import State
from edgepacb_server.serving.state_format import restored
from edgepacb_server.steering.camera import SteeredCamera
from tests import camera, toy
from tests.live import rows, serving
from tests.processes import ROOT, eventually

MARCH = 1_772_323_200


@pytest.fixture
def frozen(tmp_path):
    return shutil.copytree(ROOT / "tests" / "frozen", tmp_path / "frozen")


def test_a_spool(frozen):
    with closing(Spool(frozen / "spool-1")) as spool:
        image, window = spool.read()
        assert (spool.next_seq, spool.has_taken(("a file", 7)), spool.has_taken(("a file", 8))) == (2, True, False)
    assert (image.seq, image.stream, image.position, image.name, image.captured_at) == (
        0,
        b"frozen 1",
        7,
        "gate.png",
        1700000000.25,
    )
    assert (image.frame.dtype, image.frame.shape, image.frame.tobytes()) == ("uint8", (8, 8), bytes(range(64)))
    assert (window.frame.tolist(), window.names) == ([[0.5, -1.0]], ("x", "y"))


def test_results(frozen):
    assert main(["merge", str(frozen / "results-1.db"), "-o", str(frozen / "new.db")]) == 0
    (row,) = rows(frozen / "new.db", "SELECT * FROM results JOIN certificates ON results.certificate = id")
    assert (row["name"], row["label"], row["code_length"], row["audit_label"]) == ("gate.png", 1, 21, 0)


def test_results_take_every_task_after_their_upgrade(frozen):
    path = frozen / "results-1.db"
    before = rows(path)
    rows(path, "CREATE INDEX users_own ON results (class_name)")
    calibrate(toy.lead, toy.frames(40, seed=0), eta=0.1, tolerance=1).save(frozen / "value.bundle")
    with serving(frozen / "value.bundle", "--results", path) as live, Agent(live.url) as agent:
        result = agent.classify(toy.frames(1, seed=1)[0])
    old, new = rows(path, "SELECT * FROM results ORDER BY rowid")
    assert [{name: old[name] for name in before[0]}] == before
    assert (new["label"], new["value"]) == (None, result.value)
    assert rows(path, "PRAGMA integrity_check") == [{"integrity_check": "ok"}]
    assert rows(path, "SELECT count(*) AS n FROM frames INDEXED BY users_own WHERE class_name IS NULL") == [{"n": 1}]


def test_a_servers_state(frozen):
    with closing(State(frozen / "state-1")) as store:
        saved = SavedStanding(store, "base", Standing())
        assert saved.standing == Standing(True, None, 2, 300, 1, [])
        assert LiveSample(store.folder, "base", FrameSpec((2,), "int16", "window")).read(1)[1].tolist() == [[1, -2]]
        with saved.update() as (_, is_new):
            assert [is_new(Identity("s", b"frozen 1", seq)) for seq in (0, 1)] == [False, True]


def test_results_of_version_2(frozen):
    assert main(["merge", str(frozen / "results-2.db"), "-o", str(frozen / "new.db")]) == 0
    (row,) = rows(frozen / "new.db")
    assert (row["guarantee"], row["slack"], row["balance"], row["audit_flipped"]) == ("ledger", 232, 75.0, 1)
    assert rows(frozen / "new.db", "SELECT class_name, x2 FROM detections") == [{"class_name": "left", "x2": 4.0}]


def test_a_servers_state_takes_a_ledger_after_its_upgrade(frozen, toy_bundle):
    with serving(toy_bundle, "--state", frozen / "state-1", "--slack", 1000) as live, Agent(live.url) as agent:
        agent.classify(toy.frames(1, seed=1)[0])
        assert live.status()["ledgers"][0]["frames"] == 1


def test_a_servers_state_of_version_2(frozen):
    """One flip was found at a stake of 25, and another audit is open."""
    with closing(State(frozen / "state-2")) as store:
        accounts = Accounts(store)
        account = accounts.by_holder["sensor:gate"]
        assert account.ledger.promise == Promise(0.01, 0.05, 232)
        assert (account.ledger.balance, account.ledger.free, account.ledger.frames) == (75.0, 65.0, 40)
        assert (account.since, account.audits, account.flips) == (1700000000.25, 1, 1)
        assert restored(accounts.withheld(b"open")) == OneLabel(1, 0.5)


def test_a_spool_of_version_3(frozen):
    """Six frames as a camera's own packets, and then one as samples."""
    exact = ("tests.camera:brightest", "--eta", 0.1, "--tolerance", 1, "--shape", "64,64,3", "--state", frozen / "new")
    with serving(*exact) as live, Agent(live.url, spool=frozen / "spool-3"):
        eventually(lambda: len(rows(live.results)) == 7)
        *filmed, last = rows(live.results)
    assert [each["captured_at"] - MARCH for each in filmed] == pytest.approx(np.arange(-0.6, 0, 0.1), abs=1e-3)
    assert [each["value"] for each in filmed] == pytest.approx(camera.brightest(camera.clip(30, 3)[22:28]), abs=8)
    assert (last["name"], last["captured_at"]) == ("gate.png", MARCH + 9)


def test_a_budget(frozen):
    """900 kB of a day's 1 MB are spent, and 50 kB are kept for what the server sends."""
    clocks = lambda: Moment("frozen", 100.0, MARCH), lambda: 100.0
    with closing(Purse(Quota.parse("1MB/day"), frozen / "budget-1", *clocks)) as purse:
        assert (purse.allows(50_000), purse.allows(50_001)) == (True, False)


def test_results_of_version_3(frozen):
    """A visit of 6 s, and then 10 s of stillness, most of it in runs."""
    new = frozen / "new.db"
    assert main(["merge", str(frozen / "results-3.db"), "-o", str(new)]) == 0
    found = [(row["feed"], row["captured_at"], row["detections"] != "[]") for row in rows(new)]
    assert found == [("yard", pytest.approx(MARCH + at / 10, abs=1e-3), at < 60) for at in range(160)]
    (event,), (gap,) = EventLog(new).events(EventQuery()), rows(new, "SELECT * FROM gaps")
    assert (event.started_at, event.ended_at, event.as_json()["answer"]["words"]) == (MARCH, MARCH + 5.9, "1 0")
    assert Image.open(io.BytesIO(EventLog(new).picture(event.id))).format == "JPEG"
    assert tuple(gap.values()) == ("yard", MARCH + 20, MARCH + 80, "camera down")


def test_a_servers_state_of_version_3(frozen):
    """It has a camera that has tuned itself and reported one visit, and a packet that waits for its policy."""
    with closing(State(frozen / "state-3")) as store:
        ledger, feed = Accounts(store).by_holder["feed:yard"].ledger, Feeds(store).by_name["yard"]
        assert (ledger.promise, ledger.frames, feed.claim.sensor_name) == (Promise(0.02, 0.05, 5000), 62, "pi")
        assert (feed.bill.month, feed.bill.size > 15_000) == ("2026-12", True)
        (kept,) = KeptPackets(store).each()
        assert (kept.sensor_name, kept.records[0].packet) == ("node", bytes(range(20)))
    cold = ("tests.camera:watchman", "--video", "--eta", 0.02, "--shape", "64,64,3", "--min-score", 0.5)
    with serving(*cold, "--codec", "h264", "--state", frozen / "state-3") as live:
        (misses,), steered = live.status()["feeds"][0]["misses"], SteeredCamera(live.guarantee.base, float, audits=True)
    (saved,) = rows(frozen / "state-3" / "state.db", "SELECT camera FROM cameras")
    steered.restore(msgpack.unpackb(saved["camera"]), course=True)  # as under the bundle that it was tuned for
    assert (misses["month"], misses["reported"], steered.tunings) == ("2026-03", 1, 1)


def test_keys(tmp_path):
    """The pair is the example in ZeroMQ's CURVE manual, and guards nothing."""
    (tmp_path / "k.key").write_text("edgepacb secret-key 1 D:)Q[IlAW!ahhC2ac:9*A}h:p?([4%wOTJ%JR%cs\n")
    (tmp_path / "k.pub").write_text("edgepacb public-key 1 Yne@$w-vo<fVvi]a<NY6T1ed:M$fCG*[IaLV{hID\n")
    assert keys.read_pair(tmp_path / "k.key").public == keys.read_public(tmp_path / "k.pub")
