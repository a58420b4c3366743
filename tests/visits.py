"""Visits in the toy world: a bright top left quarter is class 0 to `toy.detector`, and a top right one class 1."""

import numpy as np
import urllib3

START = 1_700_000_000
EMPTY = np.full((8, 8), 20, np.uint8)


def site(folder, names=("person", "car")):
    """The arguments of a server whose frames stay exact."""
    (folder / "names.txt").write_text("\n".join(names))
    model = ("tests.toy:detector", "--eta", 0.001, "--shape", "8,8", "--min-score", 0.5)
    return (*model, "--class-names", folder / "names.txt", "--state", folder / "state")


def visitor(level=90, column=0):
    frame = EMPTY.copy()
    frame[:4, 4 * column : 4 * column + 4] = level
    return frame


def play(agent, script, start=START):
    """A frame each half second: `.` is empty, a digit is a person who scores the more the higher it is, `c` a car."""
    frames = [EMPTY if s == "." else visitor(90, 1) if s == "c" else visitor(78 + 2 * int(s)) for s in script]
    for future in [agent.submit(frame, captured_at=start + at / 2) for at, frame in enumerate(frames)]:
        future.result(60)


def get(live, path, method="GET", **headers):
    url = path if "://" in path else f"http://{live.metrics}{path}"
    return urllib3.request(method, url, headers={k.replace("_", "-"): v for k, v in headers.items()}, redirect=False)
