"""Payload bytes for clips of sound at equal certified η: edgepacb's codecs against plain Opus, and features as frames.

Run `python -m bench.audio MODEL CALIBRATE STREAM --window N` on two folders of mono clips at a rate that Opus takes.
Every setting is chosen on the first folder, and its bytes are counted on the second. Plain Opus is flattered: it is
tested on all the calibration clips, it is not sent their padding, and it pays for no container and no packet's length.
"""

import argparse
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache, partial
from pkgutil import resolve_name

import av
import numpy as np

from edgepacb.sources import SourceOptions, open_source
from edgepacb_server import Bundle, calibrate, evaluate
from edgepacb_server.calibration.binomial import allowed_flips

_BIT_RATES = (*range(5000, 7001, 250), 8000, 9000, 12_000, 16_000, 32_000, 64_000)
_APPLICATIONS = ("voip", "audio", "lowdelay")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a classifier of clips, as `edgepacb calibrate` takes it")
    parser.add_argument("calibrate")
    parser.add_argument("stream")
    parser.add_argument("--window", type=int, required=True)
    parser.add_argument("--eta", type=float, default=0.05)
    parser.add_argument("--features", nargs=2, metavar=("MODULE:EXTRACT", "MODEL"), help="the model in two halves")
    args = parser.parse_args()
    print("| Sent as | Bytes | Rounds | Flips |\n|---|--:|--:|--:|")
    for title, length, rounds, flips in rows(args):
        print(f"| {title} | {length:,.1f} | {rounds:.2f} | {flips:.1%} |", flush=True)


def rows(args: argparse.Namespace) -> Iterator[tuple[str, float, float, float]]:
    options = SourceOptions(window=args.window, pad=True)
    folders = [list(open_source(folder, options)) for folder in (args.calibrate, args.stream)]
    calibration, stream = (np.array([item.frame for item in items]) for items in folders)
    rate = folders[0][0].rate

    def measured(bundle: Bundle, frames: np.ndarray) -> tuple[float, float, float]:
        result = evaluate(bundle, frames)
        return result.mean_code_length, result.mean_rounds, result.flips / result.frames

    bundle = calibrate(args.model, calibration, eta=args.eta, sample_rate=rate)
    yield "Lossless", *measured(Bundle.exact(bundle.predictor, bundle.goal), stream)
    yield "The embedded code", *measured(bundle, stream)
    opus = calibrate(args.model, calibration, eta=args.eta, sample_rate=rate, codec="opus")
    yield "`--codec opus`", *measured(opus, stream)
    yield plain_opus(opus, calibration, stream)
    if args.features:
        extract = resolve_name(args.features[0])
        yield "Features", *measured(calibrate(args.features[1], extract(calibration), eta=args.eta), extract(stream))


def plain_opus(bundle: Bundle, calibration: np.ndarray, stream: np.ndarray) -> tuple[str, float, float, float]:
    """The row of the cheapest mode, at the lowest bit rate that certifies the bundle's goal, found by bisection."""
    predictor, goal = bundle.predictor, bundle.goal
    allowed = allowed_flips(len(calibration), goal.eta, goal.delta)

    def sent(clips: np.ndarray, application: str, bit_rate: int) -> tuple[float, int]:
        pairs = (transmit(clip, predictor.spec.rate, application, bit_rate) for clip in clips)
        lengths, decoded = zip(*pairs, strict=True)
        return float(np.mean(lengths)), int(np.sum(predictor.columns(np.array(decoded)) != predictor.columns(clips)))

    tried = cache(partial(sent, calibration))

    def lowest(application: str) -> tuple[str, int]:
        at = bisect_left(_BIT_RATES, True, key=lambda bit_rate: tried(application, bit_rate)[1] <= allowed)
        if at == len(_BIT_RATES):
            raise SystemExit(f"plain Opus ({application}) certifies at no bit rate; give a larger --eta")
        return application, _BIT_RATES[at]

    application, bit_rate = min(map(lowest, _APPLICATIONS), key=lambda setting: tried(*setting))
    length, flips = sent(stream, application, bit_rate)
    return f"Plain Opus, {application} at {bit_rate:,} bit/s", length, 1, flips / len(stream)


def transmit(clip: np.ndarray, rate: int, application: str, bit_rate: int) -> tuple[int, np.ndarray]:
    """The bytes of a clip's packets, of 60 ms at a variable bit rate, and what the other end decodes."""
    sound, heard = np.trim_zeros(clip, "b"), np.zeros_like(clip)
    if not sound.size:
        return 0, heard
    encoder, decoder = (av.CodecContext.create("libopus", mode) for mode in "wr")
    encoder.sample_rate, encoder.layout, encoder.format, encoder.bit_rate = rate, "mono", "s16", bit_rate
    encoder.options = {"application": application, "frame_duration": "60"}
    block = av.AudioFrame.from_ndarray(sound[np.newaxis], "s16", "mono")
    block.rate, block.pts = rate, 0
    packets = encoder.encode(block) + encoder.encode(None)
    decoder.layout, decoder.extradata = "mono", encoder.extradata  # which tells it the delay to take off
    resampler = av.AudioResampler("s16", "mono", rate)
    blocks = [block for packet in packets for block in decoder.decode(av.Packet(bytes(packet)))]
    parts = [part.to_ndarray()[0] for block in (*blocks, None) for part in resampler.resample(block)]
    decoded = np.concatenate(parts)[: len(sound)]
    heard[: len(decoded)] = decoded
    return sum(packet.size for packet in packets), heard


if __name__ == "__main__":
    main()
