"""A feed's counters over time."""

import numpy as np

from edgepacb import Agent
from edgepacb_server.serving.page.history import thinned
from tests.live import serving
from tests.visits import START, get, play, site


def test_a_history_goes_on_across_restarts(tmp_path):
    for start in (START, START + 60):
        with serving(*site(tmp_path)) as live, Agent(live.url, feed="gate") as agent:
            play(agent, "...", start)
    with serving(*site(tmp_path)) as live:
        history = get(live, "/feed?feed=gate").json()["history"]
    frames = [point["frames"] for point in history]
    assert (frames == sorted(frames), 3 in frames, frames[-1], history[-1]["quality"]) == (True, True, 6, None)


def test_a_long_history_keeps_its_start_and_is_finest_at_its_end():
    points = np.zeros((1, 1))
    for at in range(1, 5000):
        points = thinned(np.vstack([points, [5.0 * at]]))
    steps = np.diff(points[:, 0])
    assert (len(points), points[0, 0], steps[-1]) == (120, 0, 5)
    assert steps.max() < 25_000 / 20
