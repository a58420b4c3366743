"""Real agents and servers: bytes on the wire, frames a second beside imagezmq, and the agent's memory and start."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

import imagezmq
import numpy as np
import simplejpeg
from PIL import Image

from bench import data
from bench.cases import Case, add_case_arguments, digit_case, photo_case
from bench.links import Locked, locked_server, peak_megabytes
from edgepacb import Agent
from edgepacb_server import calibrate, evaluate
from tests.processes import Process, eventually, free_port
from tests.relay import Relay

REPEATS = 5
RACE_DIGITS = 10_000
JPEG_QUALITY = 95  # that of imagezmq's own examples
_HUB = """
import sys, imagezmq, simplejpeg
hub = imagezmq.ImageHub(sys.argv[1])
while True:
    simplejpeg.decode_jpeg(hub.recv_jpg()[1], "GRAY")
    hub.send_reply(b"OK")
"""


def halves(frames: np.ndarray) -> np.ndarray:
    """A trivial model: which half of the frame, upper or lower, is brighter."""
    return frames.reshape(len(frames), 2, -1).mean(axis=2)


def nearest_mean(frames: np.ndarray) -> np.ndarray:
    """Another: which digit's mean image is nearest."""
    means = _mean_digits()
    return frames.reshape(len(frames), -1) @ means.T - np.sum(means**2, axis=1) / 2


@cache
def _mean_digits() -> np.ndarray:
    digits, labels = data.labelled_digits()
    return np.array([digits[labels == digit].mean(axis=0).ravel() for digit in range(10)], np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_arguments(parser)
    parser.add_argument("--minutes", type=int, default=3, help="of sending one frame a minute (default: 3)")
    args = parser.parse_args()
    digits, photos = digit_case(args), photo_case(args)
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(1) as background:
        folder = Path(name)
        digits.calibrate().save(digit_bundle := folder / "digits.bundle")
        began = time.perf_counter()
        photos.calibrate().save(photo_bundle := folder / "photos.bundle")
        print(f"Calibrating on {len(photos.calibration)} photos took {time.perf_counter() - began:.0f} s.\n")
        with locked_server(digit_bundle) as idle:  # nearly asleep, so it disturbs no timing
            slow = background.submit(one_a_minute, idle, digits.stream[: args.minutes])
            print_wire({"digits": (digit_bundle, digits), "photos": (photo_bundle, photos)})
            print_race(folder, digits)
            print_footprint(folder, photos)
            print(slow.result())


def print_wire(cases: dict[str, tuple[Path, Case]]) -> None:
    print("| Bytes a frame | Flips | Payload | Rounds | Audits | Framing up | Wire up | Wire down |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name, (bundle, case) in cases.items():
        np.save(source := bundle.with_suffix(".npy"), case.stream)
        with locked_server(bundle, "--state", bundle.with_suffix(".wire")) as server, Relay(server.url) as relay:
            with Process("agent", source, "--server", relay.url, "--json", *server.flags) as agent:
                assert agent.wait(3600) == 0, agent.log
                results = agent.lines
            audits = server.status()["sensors"][0]["audit_bytes"]
        expected = evaluate(bundle, case.stream)
        assert [result["label"] for result in results] == expected.labels.tolist()
        assert [result["code_length"] for result in results] == expected.code_lengths.tolist()
        payload = expected.code_lengths.sum()
        totals = [audits, relay.up - payload - audits, relay.up, relay.down]
        cells = " | ".join(f"{total / len(results):,.1f}" for total in totals)
        sent = f"{expected.flips} | {expected.mean_code_length:,.1f} | {expected.mean_rounds:.2f}"
        print(f"| {len(results):,} {name} | {sent} | {cells} |")


def one_a_minute(server: Locked, frames: np.ndarray) -> str:
    with Relay(server.url) as relay, Agent(relay.url, **server.keys) as agent:
        agent.classify(frames[0])
        up, down, packets, payload = relay.up, relay.down, relay.packets, 0
        for frame in frames:
            time.sleep(60)
            payload += agent.classify(frame).code_length
        time.sleep(1)
        totals = np.array([payload, relay.up - up, relay.down - down, relay.packets - packets]) / len(frames)
    return (
        "\nOne digit a minute, pings included: {:.0f} payload bytes, {:.0f} bytes up, {:.0f} down, in {:.1f} packets. "
        "Connecting took {:,} up and {:,} down, with the first frame."
    ).format(*totals, up, down)


def print_race(folder: Path, digits: Case) -> None:
    """Coding takes longer for more bytes, so two trivial models run: one that compression sways easily, and one not."""
    frames = np.resize(digits.stream, (RACE_DIGITS, *digits.stream.shape[1:]))

    def ours(agent: Agent) -> float:
        return statistics.fmean(result.code_length for result in agent.stream(frames))

    def theirs(sender: imagezmq.ImageSender) -> float:
        size = 0
        for frame in frames[..., np.newaxis]:
            sender.send_jpg("", jpeg := simplejpeg.encode_jpeg(frame, JPEG_QUALITY, "GRAY"))
            size += len(jpeg)
        return size / len(frames)

    with ExitStack() as stack:
        contenders = {"imagezmq REQ/REP, JPEG, no model": partial(theirs, stack.enter_context(_imagezmq()))}
        for model in ("halves", "nearest_mean"):
            calibrate(f"bench.transport:{model}", digits.calibration, eta=0.01).save(bundle := folder / model)
            server = stack.enter_context(locked_server(bundle))
            contenders[f"edgepacb, {model}"] = partial(ours, stack.enter_context(Agent(server.url, **server.keys)))
        sizes: dict[str, float] = {}
        rates: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(REPEATS):
            for name, run in contenders.items():
                began = time.perf_counter()
                sizes[name] = run()
                rates[name].append(len(frames) / (time.perf_counter() - began))
    print("\n| One sender, one server | Digits a second, median | Range | Payload bytes |\n|---|--:|--:|--:|")
    for name, each in rates.items():
        print(f"| {name} | {statistics.median(each):,.0f} | {min(each):,.0f}–{max(each):,.0f} | {sizes[name]:.0f} |")


@contextmanager
def _imagezmq() -> Iterator[imagezmq.ImageSender]:
    url = f"tcp://127.0.0.1:{free_port()}"
    with subprocess.Popen([sys.executable, "-c", _HUB, url]) as hub, imagezmq.ImageSender(url) as sender:
        try:
            yield sender
        finally:
            hub.kill()


def print_footprint(folder: Path, photos: Case) -> None:
    """With a light model, so that the first label waits for the agent and not for the server."""
    print("\n| The agent, on a folder of PNG files | Peak resident MB | First label, s | Bytes |\n|---|--:|--:|--:|")
    large = np.array([data.mosaic(np.roll(photos.stream, turn, axis=0)) for turn in range(12)])
    for name, frames in (("224×224", photos.stream[:40]), ("1080p", large)):
        bundle = folder / f"{name}.bundle"
        calibrate("bench.cases:roughest_band", frames, eta=0.3, codec="embedded").save(bundle)
        (source := folder / name).mkdir()
        for number, frame in enumerate(frames):
            Image.fromarray(frame).save(source / f"{number}.png", compress_level=1)
        with locked_server(bundle, "--audit-rate", 0.2) as server:
            url, began = server.url, time.perf_counter()
            with Process("agent", source, "--server", url, "--json", *server.flags) as agent:
                eventually(lambda: agent.lines)
                first = time.perf_counter() - began
                peak = peak_megabytes(agent.popen)
                size = statistics.fmean(line["code_length"] for line in agent.lines)
        print(f"| {name} | {peak:.0f} | {first:.2f} | {size:,.0f} |")


if __name__ == "__main__":
    main()
