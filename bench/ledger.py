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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_arguments(parser)
    parser.add_argument("--only", choices=("simulation", "digits"))
    args = parser.parse_args()
    kept = args.only == "digits" or simulate()
    if args.only != "simulation":
        with tempfile.TemporaryDirectory() as folder:
            kept &= dim_digits(digit_case(args), Path(folder))
    return int(not kept)


if __name__ == "__main__":
    sys.exit(main())
