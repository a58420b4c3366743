"""The ledger's promise at full size: in simulation, and through real processes on digits that turn dim.

Run `python -m bench.ledger`. It exits with 1 if the promise fails too often, or a faulty ledger goes unnoticed.
"""

import argparse
import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from bench.cases import Case, add_case_arguments, digit_case
from edgepacb import Agent
from edgepacb_server import evaluate
from edgepacb_server.bounds.ledger import Ledger
from tests.ledger_streams import FAULTS, PROMISE, STREAMS, adversarial, failures
from tests.live import rows
from tests.processes import Serve

RUNS, FRAMES = 2000, 10_000
SLACK = 300
SPELL, SPELLS = 5000, 6  # bright and dim by turns
DIMMING = 0.15
CALM = 20_000


def simulate() -> bool:
    print(f"{RUNS:,} runs of {FRAMES:,} frames; {PROMISE}\n\n| Ledger | Stream | Runs that broke it |\n|---|---|--:|")
    cases = [(Ledger, stream, {}) for stream in STREAMS]
    cases += [(faulty, adversarial, {"delays": [delay]}) for faulty, delay in FAULTS.items()]
    sound = True
    for kind, stream, options in cases:
        failed = failures(kind, stream, RUNS, FRAMES, **options)
        print(f"| {kind.__name__} | {stream.__name__} | {failed} ({failed / RUNS:.2%}) |", flush=True)
        sound &= (binomtest(failed, RUNS, PROMISE.delta, alternative="greater").pvalue > 0.001) == (kind is Ledger)
    return sound


def dim_digits(case: Case, folder: Path) -> bool:
    """The server is killed in the middle of the second dim spell."""
    frames = case.stream[np.random.default_rng(0).integers(len(case.stream), size=SPELL * SPELLS)]
    dim = np.arange(len(frames)) // SPELL % 2 == 1
    frames[dim] = np.rint(frames[dim] * DIMMING)
    (bundle := case.calibrate()).save(folder / "digits.bundle")
    alone = evaluate(bundle, frames)
    arguments = (folder / "digits.bundle", "--slack", SLACK, "--results", folder / "results.db")
    with Serve(*arguments) as first, Agent(first.url) as agent:
        stream = agent.stream(frames)
        results = list(islice(stream, SPELL * 7 // 2))
        first.kill()
        with Serve(*arguments, "--bind", first.url):
            results += stream
    flips = np.cumsum([result.label for result in results] != np.asarray(alone.original_labels))
    excess = (flips - case.eta * np.arange(1, len(frames) + 1)).max()
    sent = np.array([(row["code_length"], row["audit_bytes"] or 0) for row in rows(folder / "results.db")])
    print(f"{len(frames):,} digits at η = {case.eta:.0%}. Without the ledger: {alone.flips:,} flips, ", end="")
    print(
        f"{alone.mean_code_length:.1f} bytes a frame.\nWith it: {flips[-1]:,} flips, and at most {excess:.0f} over ηT."
    )
    for name, spell in (("Bright", ~dim), ("Dim", dim)):
        code_length, audit_bytes = sent[spell].mean(axis=0)
        print(f"{name} frames: {code_length:.1f} bytes, and {audit_bytes:.1f} of audits.")
    return bool(excess <= SLACK)


def default_digits(case: Case, folder: Path) -> bool:
    """A server with no option: calm digits, and then as many faint ones."""
    frames = case.stream[np.random.default_rng(1).integers(len(case.stream), size=2 * CALM)]
    frames[CALM:] = np.rint(frames[CALM:] * DIMMING)
    (bundle := case.calibrate()).save(folder / "default.bundle")
    with Serve(folder / "default.bundle") as server, Agent(server.url) as agent:
        labels = [result.label for result in agent.stream(frames)]
    recorded, alone = rows(folder / "default.bundle.state" / "results.db"), evaluate(bundle, frames)
    flips = labels != np.asarray(alone.original_labels)
    excess = (np.cumsum(flips[CALM:]) - case.eta * np.arange(1, CALM + 1)).max()
    print(f"With no option, B = {recorded[0]['slack']:,}. The faint spell went at most {excess:.0f} flips over ηT.")
    for name, spell in (("Calm", slice(CALM)), ("Faint", slice(CALM, None))):
        payload, audits = np.mean([(row["code_length"], row["audit_bytes"] or 0) for row in recorded[spell]], axis=0)
        unwatched = alone.flipped[spell].sum()
        print(
            f"{name}: {payload:.1f} bytes and {audits:.1f} of audits; {flips[spell].sum()} flips, {unwatched} without"
        )
    return bool(excess <= recorded[0]["slack"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_arguments(parser)
    parser.add_argument("--only", choices=("simulation", "digits", "default"))
    args = parser.parse_args()
    kept = args.only not in (None, "simulation") or simulate()
    for name, run in (("digits", dim_digits), ("default", default_digits)):
        if args.only in (None, name):
            with tempfile.TemporaryDirectory() as folder:
                kept &= run(digit_case(args), Path(folder))
    return int(not kept)


if __name__ == "__main__":
    sys.exit(main())
