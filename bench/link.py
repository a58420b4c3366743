"""Cameras on a metered link, through real processes with keys. A relay between the two ends counts the bill.

Run `python -m bench.link MODEL CLIPS`, with the MODEL and CLIPS of `bench.video`. It needs MediaMTX on the PATH.
"""

import itertools
import shutil
import sqlite3
import subprocess
import tempfile
import threading
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import psutil

from bench.links import locked_server
from bench.video import EMPTY_FRAMES, RATE, Scenes, at_own_speed, parser_for
from edgepacb import Agent
from edgepacb.net.billing import MONTH_SECONDS
from edgepacb.protocol.ticks import LOOK_BYTES
from edgepacb_server.serving.results.store import ResultStore
from tests.live import rows
from tests.processes import Process, eventually, free_port
from tests.relay import Relay
from tests.rtsp import RTSP_SERVER

DAY = 86_400
LOOKS_A_MONTH = 2 * 24 * 30


def encoded(frames: Iterable[np.ndarray], path: Path, width: int, height: int, **options: str) -> Path:
    """As a camera would: H.264 with a keyframe every two seconds."""
    with av.open(path, "w") as container:
        options = {"g": str(2 * RATE), "preset": "veryfast", "tune": "zerolatency", "sc_threshold": "0", **options}
        stream = container.add_stream("libx264", RATE, options, width=width, height=height)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24").reformat(width, height, "yuv420p")))
        container.mux(stream.encode())
    return path


def remux(clips: Iterable[Path], target: av.container.OutputContainer) -> Iterator[None]:
    """Join the clips' packets, one for each step."""
    stream, numbers = None, itertools.count()
    for clip in clips:
        with av.open(clip) as source:
            stream = stream or target.add_stream_from_template(source.streams.video[0])
            for packet in (each for each in source.demux(video=0) if each.size):
                packet.pts = packet.dts = next(numbers)
                packet.time_base, packet.duration, packet.stream = Fraction(1, RATE), 1, stream
                target.mux(packet)
                yield


@contextmanager
def cameras(folder: Path, clips: Sequence[Path]) -> Iterator[list[str]]:
    """The URLs of cameras on MediaMTX, which play these clips over and over."""
    port, finished = free_port(), threading.Event()
    settings = RTSP_SERVER.format(scheme="rtsp", port=port, encryption="no").replace("{cam: }", "{all_others: }")
    (folder / "mediamtx.yml").write_text(settings)
    urls = [f"rtsp://admin:secret@127.0.0.1:{port}/{number}" for number in range(len(clips))]

    def publish(url: str, clip: Path) -> None:
        while not finished.wait(0.1):
            with suppress(av.FFmpegError), av.open(url, "w", "rtsp", {}, {"rtsp_transport": "tcp"}) as target:
                began = time.monotonic()
                for number, _ in enumerate(remux(itertools.repeat(clip), target), 1):
                    if finished.wait(began + number / RATE - time.monotonic()):
                        return

    with subprocess.Popen(["mediamtx", "mediamtx.yml"], cwd=folder, stdout=subprocess.DEVNULL) as server:
        for pair in zip(urls, clips, strict=True):
            threading.Thread(target=publish, args=pair, daemon=True).start()
        try:
            yield urls
        finally:
            finished.set()
            server.kill()


def idle(scenes: Scenes, folder: Path, bundle: Path) -> None:
    clip = encoded(scenes.frames("quiet")[:EMPTY_FRAMES], folder / "idle.mkv", 352, 352)
    results, seconds = folder / "idle.db", 300
    with cameras(folder, [clip]) as (url,), locked_server(bundle, "--results", results) as server:
        environment = {"XDG_STATE_HOME": str(folder)}
        with (
            Relay(server.url) as relay,
            Process("agent", url, "--server", relay.url, *server.flags, env=environment) as agent,
        ):

            def reading() -> np.ndarray:
                (feed,), process = server.status()["feeds"], psutil.Process(agent.popen.pid)
                printed = -(-agent.printed // 4096) * 4096
                looks = feed["looks"] * LOOK_BYTES
                return np.array(
                    [
                        relay.billed - looks,
                        feed["billed_bytes"] - looks,
                        process.io_counters().write_bytes - printed,
                        feed["frames"],
                    ]
                )

            eventually(lambda: rows(results, "SELECT 1 FROM frames WHERE length(times) > 250"), 200)
            first = reading()
            time.sleep(seconds)
            billed, counted, written, frames = reading() - first
            agent.popen.terminate()
            agent.wait()
            summary, total = agent.log.splitlines()[-1], relay.billed
    seconds = frames / RATE
    month = billed / seconds * MONTH_SECONDS + LOOKS_A_MONTH * (LOOK_BYTES + 1000)
    print(f"Idle, over {frames:,} frames: {month / 1e6:.0f} MB a month, with two looks an hour")
    print(
        f"  the relay counted {billed:,} bytes and the server {counted:,}; in all {total:,}, and the agent: {summary}"
    )
    print(f"  written on the sensor: {written / seconds * DAY / 1e6:.0f} MB a day")
    print(f"  added to the results: {_day_of_runs(results) / 1e6:.1f} MB a day")


def _day_of_runs(results: Path) -> int:
    """The file's growth with its last rows repeated for a day's frames."""
    with closing(ResultStore(results)) as store, store.database.transaction() as sql:
        before = sql.execute("PRAGMA page_count").fetchone()[0]
        sql.execute("CREATE TEMP TABLE last AS SELECT * FROM frames WHERE seq > 300")
        (frames,) = sql.execute("SELECT total(ifnull(length(times), 1)) FROM last").fetchone()
        for _ in range(round(DAY * RATE / frames)):
            sql.execute("UPDATE last SET seq = seq + ?", (frames,))
            sql.execute("INSERT INTO frames SELECT * FROM last")
        return (sql.execute("PRAGMA page_count").fetchone()[0] - before) * 4096


def crowd(scenes: Scenes, folder: Path, bundle: Path) -> None:
    frames = [*scenes.frames("plaza-calibrate"), *scenes.frames("plaza-stream")] * 2
    with locked_server(bundle, "--state", folder / "crowd") as server, Relay(server.url) as relay:
        agent = Agent(relay.url, budget="150kB/60s", spool=folder / "crowd-spool", spool_after=5, **server.keys)
        results = at_own_speed(agent, frames)
        given_up = server.status()["feeds"][0]["given_up"]
    times, totals = zip((0.0, 0), *relay.history, strict=True)
    worst = max(total - totals[max(bisect_left(times, at - 60) - 1, 0)] for at, total in relay.history)
    seconds = [results[at : at + RATE] for at in range(0, len(results), RATE)]
    fresh = np.mean([any(each.code_length for each in second) for second in seconds])
    pictures = np.mean([each.code_length > 0 for each in results])
    print(
        f"Crowd, over {len(seconds)} s: at most {worst:,} bytes in any 60 s; a fresh picture in {fresh:.0%} of seconds"
    )
    print(f"  and for {pictures:.0%} of frames. {given_up}")


def offline(scenes: Scenes, folder: Path, bundle: Path) -> None:
    """A 1080p camera of 4 Mbit/s sees one visit of 2 s in 200 s."""
    noise, rate = np.random.default_rng(0), {"b": "4000000", "maxrate": "4000000", "bufsize": "4000000"}
    walk = scenes.frames("room-stream")[100 : 100 + 2 * RATE]
    still = (np.clip(walk[-1] + noise.normal(0, 2, walk[-1].shape), 0, 255).astype(np.uint8) for _ in range(2 * RATE))
    parts = [encoded(each, folder / f"{n}.mkv", 1920, 1080, **rate) for n, each in enumerate((still, walk))]
    with av.open(clip := folder / "hd.mkv", "w") as target:
        frames = len(list(remux([parts[at == 50] for at in range(100)], target)))
    spool, results = folder / "hd-spool", folder / "hd.db"
    with locked_server(bundle, "--results", results, "--audit-rate", 0.5) as server:
        with Agent(server.url, spool=spool, **server.keys) as agent:
            agent.classify(walk[0])
        command = "agent", clip, "--spool", spool, "--spool-after", 5, *server.flags, "--server"
        with Process(*command, f"127.0.0.1:{free_port()}", "--timeout", 1) as agent:
            agent.wait(900)
        with closing(sqlite3.connect(spool / "spool.db")) as sql:
            (kept,) = sql.execute("SELECT count(*) FROM recordings").fetchone()
        size = (spool / "spool.db").stat().st_size
        with Process(*command, server.url) as agent:
            agent.wait(900)
    (found,) = rows(results, "SELECT count(*) AS rows, count(audit_bytes) AS audits FROM results WHERE feed = 'hd'")
    days = (1 << 30) / size * frames / RATE / DAY
    print(
        f"Offline: {frames:,} frames of {clip.stat().st_size:,} bytes take {size:,} in the spool, "
        f"so 1 GiB holds {days:.1f} days"
    )
    print(
        f"  {kept} groups were kept; the visit's has {parts[1].stat().st_size:,} bytes "
        f"and a still one {parts[0].stat().st_size:,}; later {found}"
    )


def site(scenes: Scenes, folder: Path, bundle: Path) -> None:
    """Three cameras in one agent, a round trip of 0.6 s, a cut of five minutes, and kills of both ends."""
    sources = scenes.frames("room-stream"), scenes.frames("room-calibrate"), scenes.frames("quiet")
    clips = [encoded(frames, folder / f"site-{n}.mkv", 352, 352) for n, frames in enumerate(sources)]
    results, port, names = folder / "site.db", free_port(), ("gate", "shed", "yard")

    def latest(feed: str) -> float:
        return rows(results, f"SELECT max(captured_at) AS at FROM results WHERE feed = '{feed}'")[0]["at"] or 0

    with ExitStack() as stack:
        urls, relay = stack.enter_context(cameras(folder, clips)), stack.enter_context(Relay(f"127.0.0.1:{port}", 0.3))

        def start_server():
            return stack.enter_context(locked_server(bundle, "--bind", f"127.0.0.1:{port}", "--results", results))

        def start_agent() -> Process:
            feeds = (f"{name}={url}" for name, url in zip(names, urls, strict=True))
            options = "--server", relay.url, *server.flags
            return stack.enter_context(Process("agent", *feeds, *options, env={"XDG_STATE_HOME": str(folder / "site")}))

        server = start_server()
        agent = start_agent()
        eventually(lambda: all(map(latest, names)), 200)
        time.sleep(20)
        server.process.kill()
        server = start_server()
        time.sleep(20)
        relay.swallowing = True
        time.sleep(150)
        agent.kill()
        agent = start_agent()
        time.sleep(150)
        relay.swallowing, returned = False, time.time()
        eventually(lambda: all(latest(name) > returned for name in names), 200)
        print(f"Site: every camera's live frames were recorded {time.time() - returned:.1f} s after the link returned")
        time.sleep(15)
        for end in ("agent", "server"):  # in the midst of the backlog
            (agent if end == "agent" else server.process).kill()
            agent, server = (start_agent(), server) if end == "agent" else (agent, start_server())
            time.sleep(25)
        busy_at = time.time()
        while time.time() < busy_at + 15:  # a new session has yet to report its backlog
            time.sleep(1)
            if any(each["backlog"] or not each["sessions"] for each in server.status()["feeds"]):
                busy_at = time.time()
        print(f"  the backlog was gone after {busy_at - returned:.0f} s")
        agent.popen.terminate()
        print(f"  the agent's exit status was {agent.wait()}, with frames left: {'stay in the spool' in agent.log}")
    for name in names:
        found = rows(
            results, f"SELECT stream, seq, captured_at FROM results WHERE feed = '{name}' ORDER BY captured_at, seq"
        )
        gaps = rows(results, f"SELECT * FROM gaps WHERE feed = '{name}'")
        holes = doubled = unexplained = 0
        for one, other in itertools.pairwise(found):
            same = one["stream"] == other["stream"]
            holes, doubled = (
                holes + (same and other["seq"] > one["seq"] + 1),
                doubled + (same and other["seq"] <= one["seq"]),
            )
            start, end = one["captured_at"], other["captured_at"]
            covered = sum(max(min(end, gap["ended_at"]) - max(start, gap["started_at"]), 0) for gap in gaps)
            unexplained = max(unexplained, end - start - covered)
        blind = ", ".join(f"{gap['reason']} {gap['ended_at'] - gap['started_at']:.1f} s" for gap in gaps)
        print(
            f"  {name}: {len(found):,} rows over {found[-1]['captured_at'] - found[0]['captured_at']:.0f} s, "
            f"{holes} holes, {doubled} doubled;"
        )
        print(f"    at most {unexplained:.1f} s between rows outside its gaps: {blind}")


def main() -> None:
    parts = {each.__name__: each for each in (idle, crowd, offline, site)}
    args = parser_for(__doc__, parts).parse_args()
    with tempfile.TemporaryDirectory() as name:
        scenes = Scenes(args.model, args.clips, args.bundles or Path(name))
        bundle = Path(shutil.copy(scenes.bundle("room", 0.02), Path(name, "served.bundle")))
        for part in args.only:
            parts[part](scenes, Path(name), bundle)


if __name__ == "__main__":
    main()
