"""What the experiments share: their common options, Markdown tables and small figures."""

import argparse
import io
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image


def parser_for(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--figures", type=Path, default=Path("build/figures"), help="default: %(default)s")
    return parser


def print_table(title: str, rows: list[dict[str, object]]) -> None:
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    print(f"\n{title}\n")
    for line in lines:
        print(f"| {' | '.join(map(str, line))} |")


def two_panels() -> tuple[Figure, list]:
    figure = Figure(figsize=(10, 4), layout="constrained")
    return figure, list(figure.subplots(1, 2))


def save(figure: Figure, path: Path) -> None:
    """With a palette, which makes the file a third of the size."""
    drawn = io.BytesIO()
    figure.savefig(drawn, dpi=100)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.open(drawn).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    print(f"\nWrote {path}")
