"""The price of each η as forecast, beside what calibrating then gives, and the CPU time of both.

Run `python -m bench.prices`. An η for which the forecast asks for more frames is left out.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.cases import add_case_arguments, digit_case, photo_case
from edgepacb.codecs import warm_up
from edgepacb_server import calibrate, prices


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.process_time()
    return work(*arguments, **options), time.process_time() - start


def print_rows(title: str, model: object, frames: Any, options: dict[str, Any]) -> None:
    forecast, table_seconds = timed(prices, model, frames, **options)
    for price in (each for each in forecast if not each.more_needed):
        bundle, seconds = timed(calibrate, model, frames, eta=price.eta, **options)
        length = bundle.certificate.mean_code_length
        figures = f"{price.code_length:,.1f} | {length:,.1f} | {price.code_length / length - 1:+.0%}"
        print(f"| {title} | {price.eta:.1%} | {figures} | {table_seconds / seconds:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_arguments(parser)
    parser.add_argument("--signals", type=Path, help="the folder with ecg-calibrate.npz and signal_models.py")
    parser.add_argument("--only", choices=("digits", "photos", "ecg"))
    args = parser.parse_args()
    warm_up()
    print("| | η | Forecast bytes | Calibrated | Error | The table's time ÷ calibration's |\n|---|--:|--:|--:|--:|--:|")
    for name, make in (("digits", digit_case), ("photos", photo_case)):
        if args.only in (None, name):
            case = make(args)
            print_rows(name.capitalize(), case.model, case.calibration, case.options)
    if args.signals and args.only in (None, "ecg"):
        sys.path.insert(0, str(args.signals))
        print_rows("ECG findings", "signal_models:findings", args.signals / "ecg-calibrate.npz", {"task": "labels"})


if __name__ == "__main__":
    main()
