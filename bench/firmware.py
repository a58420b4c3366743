"""The C encoder on real frames: against Python's, on an emulated Cortex-M4, and through Mosquitto to the results.

Run `python -m bench.firmware BUNDLE FRAMES`, with a bundle from `calibrate --max-bytes`. Flips are counted from the
rows of the results, against the model's answers to the original frames.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from edgepacb.sources import open_source
from edgepacb.sources.options import add_source_arguments, source_options
from edgepacb_server import Bundle
from edgepacb_server.reading import fitted
from tests.firmware import SANITISED, build, c_packets, on_cortex_m4, python_packets
from tests.live import rows, serving
from tests.mosquitto import Mosquitto, Program, chirpstack
from tests.processes import eventually

_EMULATED_FRAMES = 50
_BURST = 500  # uplinks, which is within Mosquitto's default queue


def compare(bundle: Bundle, frames: np.ndarray, folder: Path) -> list[bytes]:
    caps = bundle.goal.caps
    expected = python_packets(bundle.policy, frames, caps)
    for compiler in ("gcc", "clang"):
        packets = c_packets(build(bundle.policy, folder / compiler, compiler, ["-O2", *SANITISED]), frames, caps)
        equal = sum(ours == theirs for ours, theirs in zip(packets, expected, strict=True))
        print(f"{compiler}: {equal:,} of {len(expected):,} packets equal Python's, at caps of {caps}", flush=True)
    return packets


def emulate(bundle: Bundle, frames: np.ndarray, folder: Path) -> None:
    found = on_cortex_m4(bundle.policy, frames, folder)
    expected = python_packets(bundle.policy, frames, bundle.goal.caps[-1:])
    equal = sum(ours == theirs for ours, theirs in zip(found.packets, expected, strict=True))
    print(
        f"Cortex-M4: {found.flash:,} bytes of flash, {found.ram:,} of RAM, {np.median(found.instructions):,.0f} "
        f"instructions (at most {max(found.instructions):,}); {equal} of {len(frames)} packets equal Python's",
        flush=True,
    )


def serve(path: str, bundle: Bundle, frames: np.ndarray, packets: list[bytes], folder: Path) -> None:
    """Each cap is a node of its own."""
    caps, results = bundle.goal.caps, folder / "results.db"
    nodes = [{"devEui": f"{cap:016x}", "deviceName": str(cap)} for cap in caps]
    uplinks = [
        ("application/1/up", chirpstack(packet, str(n), fCnt=n // len(caps), fPort=7, deviceInfo=nodes[n % len(caps)]))
        for n, packet in enumerate(packets)
    ]
    with Mosquitto(folder) as broker, Program(broker) as network:
        url = broker.url.replace("site", "application/+/up")
        with serving(path, "--mqtt", url, "--fport", 7, "--results", results):
            for start in range(0, len(uplinks), _BURST):
                network.publish_all(uplinks[start : start + _BURST])
                sent = min(start + _BURST, len(uplinks))
                eventually(lambda sent=sent: rows(results, "SELECT count(*) AS n FROM results")[0]["n"] == sent)
    scores, tolerance = bundle.predictor.model.scores(frames), getattr(bundle.predictor.task, "tolerance", None)
    for cap in caps:
        found = [row for row in rows(results) if row["sensor_name"] == str(cap)]
        if tolerance is None:
            flips = np.sum(scores.argmax(axis=1) != [row["label"] for row in found])
        else:
            flips = np.sum(np.abs(scores[:, 0] - [row["value"] for row in found]) > tolerance)
        print(
            f"Cap of {cap}: {flips:,} of {len(found):,} rows flipped, {sum(row['certified'] for row in found):,} are "
            f"certified, and payloads have {np.mean([row['code_length'] for row in found]):.1f} bytes"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", help="of a classifier, or of one value with a tolerance")
    parser.add_argument("frames", help="others than those that it was calibrated on")
    parser.add_argument("--no-broker", action="store_true", help="only encode")
    add_source_arguments(parser)
    args = parser.parse_args()
    bundle = Bundle.load(args.bundle)
    source = open_source(args.frames, source_options(args))
    frames = np.array([frame.copy() for _, frame in fitted(source, bundle.policy.spec)])
    print(f"{len(frames):,} frames: {bundle.describe_policy()}")
    with tempfile.TemporaryDirectory() as folder:
        packets = compare(bundle, frames, Path(folder))
        emulate(bundle, frames[:: -(-len(frames) // _EMULATED_FRAMES)], Path(folder, "m4"))
        if not args.no_broker:
            serve(args.bundle, bundle, frames, packets, Path(folder))


if __name__ == "__main__":
    main()
