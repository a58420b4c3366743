"""The agent's CPU and memory on a live 1080p camera, beside the plain pipeline's on the same camera at the same time.

Run `python -m bench.processor BUNDLE CROWD ROOM`. BUNDLE was calibrated with `--video --codec h265`. The last 200
frames of the recording CROWD, and the first of ROOM held still, become cameras: 1080p with noise, in H.264 at
10 frames a second. Each contender is a process, and its time is the kernel's count, user and system together.
"""

import argparse
import itertools
import multiprocessing
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ctypes import c_long
from dataclasses import replace
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import numpy as np
import psutil
from av.video.reformatter import VideoReformatter

from bench.links import locked_server
from edgepacb_server import Bundle
from tests.processes import Process, eventually

RATE, SECONDS, SETTLING_SECONDS = 10, 40, 10
WIDTH, HEIGHT, FRAMES, NOISE = 1920, 1080, 200, 2


def film(recording: Path, path: Path, bitrate: str, *, still: bool) -> None:
    random = np.random.default_rng(0)
    noise = np.rint(random.normal(0, NOISE, 3 * WIDTH * HEIGHT)).astype(np.int16)
    options = {"preset": "veryfast", "tune": "zerolatency", "g": "40"}
    options |= dict.fromkeys(("b", "maxrate", "bufsize"), bitrate)
    with av.open(recording) as source, av.open(path, "w") as clip:
        stream = clip.add_stream("libx264", RATE, options, width=WIDTH, height=HEIGHT, thread_count=1)
        pictures = source.decode(video=0)
        for picture in [next(pictures)] * FRAMES if still else deque(pictures, FRAMES):
            planes = picture.to_ndarray(format="yuv420p", width=WIDTH, height=HEIGHT, interpolation="BICUBIC")
            noisy = planes + noise[random.integers(planes.size) :][: planes.size].reshape(planes.shape)
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(noisy.clip(0, 255).astype(np.uint8), "yuv420p")))
        clip.mux(stream.encode())


@contextmanager
def camera(clip: Path, rate: float) -> Iterator[str]:
    """The URL at which the clip plays for ever, at so many frames a second."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            with suppress(OSError, av.FFmpegError), av.open(clip) as source, av.open(self.wfile, "w", "mpegts") as out:
                stream, began = out.add_stream_from_template(source.streams.video[0]), time.monotonic()
                packets = [(bytes(each), each.is_keyframe) for each in source.demux() if each.size]
                for number, (data, is_keyframe) in enumerate(itertools.cycle(packets)):
                    time.sleep(max(0, began + number / rate - time.monotonic()))
                    packet = av.Packet(data)
                    packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, RATE), is_keyframe
                    packet.pts = packet.dts = number
                    out.mux(packet)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/live"
        server.shutdown()


def plain(url: str, size: tuple[int, int], options: dict[str, str] | None, done: c_long) -> None:
    """Decode, scale with libswscale's bilinear filter, and code 4:2:0 with x265, on one thread; or only decode."""
    encoder, scaler = av.CodecContext.create("libx265", "w"), VideoReformatter()
    (encoder.height, encoder.width), encoder.pix_fmt = size, "yuv420p"
    encoder.framerate, encoder.time_base, encoder.options = Fraction(RATE), Fraction(1, RATE), options or {}
    with av.open(url, options={"analyzeduration": "500000"}) as source:
        source.streams.video[0].thread_count = encoder.thread_count = 1
        for picture in source.decode(video=0):
            if options:
                small = scaler.reformat(picture, encoder.width, encoder.height, encoder.pix_fmt, threads=1)
                small.pict_type = av.video.frame.PictureType.NONE
                encoder.encode(small)
            done.value += 1


@contextmanager
def agent(bundle: Path, urls: list[str]) -> Iterator[psutil.Process]:
    """With keys, a spool, and the server's default audits and steering. It has settled, and has kept up at the end."""
    with tempfile.TemporaryDirectory() as folder, locked_server(bundle, "--state", f"{folder}/state") as server:
        feeds = [f"camera{number}={url}" for number, url in enumerate(urls)]
        flags = "--server", server.url, *server.flags, "--spool", f"{folder}/spool", "--json"
        with Process("agent", *feeds, *flags) as process:
            eventually(lambda: len({line["feed"] for line in process.lines}) == len(urls), 300)
            time.sleep(SETTLING_SECONDS)
            settled = len(process.log)
            yield psutil.Process(process.popen.pid)
            assert process.popen.poll() is None, process.log
            assert "dropped" not in process.log[settled:], f"the machine is too busy to keep up: {process.log}"
            for feed in server.status()["feeds"]:
                print(f"  {feed['feed']}: {feed['frames']} frames, {feed['audits']} audits, {feed['looks']} looks,")
                print(f"  quantiser {feed['quality']}. {feed['steering']['words']}")
            print(f"  The agent holds {psutil.Process(process.popen.pid).memory_info().rss / 1e6:.0f} MB.")


def compare(bundle: Path, clip: Path, rate: float, *, still: bool) -> None:
    codec = Bundle.load(bundle).policy.codec
    assert codec.name == "h265", "calibrate the bundle with --codec h265"
    usual, steady = (codec.format.options(replace(codec.settings, steady=each)) for each in (False, True))
    peers = {"decoding": None} if still else {"the plain pipeline": usual, "the same with a fixed quantiser": steady}
    with camera(clip, rate) as url, ExitStack() as stack:
        contenders, counters = {}, [multiprocessing.RawValue(c_long) for _ in peers]
        for (name, options), done in zip(peers.items(), counters, strict=True):
            arguments = url, codec.spec.shape[:2], options, done
            (process := multiprocessing.get_context("spawn").Process(target=plain, args=arguments)).start()
            stack.callback(process.kill)
            contenders[name] = psutil.Process(process.pid)
        contenders["the agent"] = stack.enter_context(agent(bundle, [url]))
        readings, counts = [], []
        for wait in (0, SECONDS):
            time.sleep(wait)
            readings.append([sum(each.cpu_times()[:2]) for each in contenders.values()])
            counts.append([each.value for each in counters])
        assert np.allclose(np.subtract(*counts[::-1]), SECONDS * rate, rtol=0.03), "the machine is too busy to keep up"
        costs = 1000 * np.subtract(*readings[::-1]) / (SECONDS * rate)
        print(f"{clip.stem}: the agent takes {costs[-1]:.1f} ms a frame.")
        for name, cost in zip(contenders, costs[:-1], strict=False):
            print(f"  That is {costs[-1] / cost:.2f} times the {cost:.1f} ms of {name}.")


def memory(bundle: Path, clip: Path, rate: float) -> None:
    sizes = []
    for cameras in (1, 3):
        with camera(clip, rate) as url, agent(bundle, [url] * cameras) as process:
            time.sleep(SECONDS)
            sizes.append(process.memory_info().rss / 1e6)
    print(f"One camera takes {sizes[0]:.0f} MB, and each further one {(sizes[1] - sizes[0]) / 2:.0f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("bundle", "crowd", "room"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--bitrate", default="4M", help="the cameras', which decides what decoding costs")
    parser.add_argument("--rate", type=float, default=RATE, help="frames a second; fewer suit a busy machine")
    parser.add_argument("--clips", type=Path, help="a folder in which to keep the cameras' clips, and to look for them")
    parser.add_argument("--only", choices=(parts := ["crowd", "still", "memory"]), nargs="+", default=parts)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in args.only:
            still = part == "still"
            clip = (args.clips or Path(folder)) / f"{'still' if still else 'crowd'}-{args.bitrate}.ts"
            if not clip.exists():
                film(args.room if still else args.crowd, clip, args.bitrate, still=still)
            if part == "memory":
                memory(args.bundle, clip, args.rate)
            else:
                compare(args.bundle, clip, args.rate, still=still)


if __name__ == "__main__":
    main()
