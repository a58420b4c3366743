"""What an η is forecast to cost, and the table that says so."""

from collections.abc import Sequence
from typing import NamedTuple

from edgepacb_server.bundle.certificate import amount, percent

_NOTES = (
    "This is a forecast from the tuning frames alone, so choosing an η from it leaves the certificate true.",
    "Billed bytes add audits, replies, encryption and TCP/IP, for frames that are sent one at a time.",
    "Where more are needed, the bytes are for the larger sample. Forecast again once you have it.",
)


class Price(NamedTuple):
    """One η's forecast, in means over frames."""

    eta: float
    code_length: float  # payload bytes
    rounds: float
    billed: float
    standard_codec: str | None  # the best, at a fixed quality, if any keeps η
    standard_length: float | None
    more_needed: int  # frames, or groups, before calibration can both tune and test


def price_rows(prices: Sequence[Price], unit: str) -> list[tuple[str, ...]]:
    """The table's cells, under its headings."""
    rows: list[tuple[str, ...]] = [("η", "bytes a frame", "billed", "best standard codec", f"more {unit} needed")]
    for each in prices:
        standard = f"{amount(each.standard_length)} ({each.standard_codec})" if each.standard_length else "-"
        more = f"{each.more_needed:,}" if each.more_needed else "-"
        rows.append((percent(each.eta), amount(each.code_length), f"{each.billed:,.0f}", standard, more))
    return rows


def price_notes(prices: Sequence[Price]) -> Sequence[str]:
    return _NOTES if any(each.more_needed for each in prices) else _NOTES[:-1]


def in_a_table(prices: Sequence[Price], unit: str) -> str:
    rows = price_rows(prices, unit)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join([*("   ".join(map(str.rjust, row, widths)) for row in rows), "", *price_notes(prices)])
