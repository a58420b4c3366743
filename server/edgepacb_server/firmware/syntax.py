"""Numbers and tables as C spells them."""

import re
import textwrap
from collections.abc import Iterable

import numpy as np

from edgepacb.policy import Policy


def title(policy: Policy, holds: str) -> str:
    return f"/* {holds} of policy {policy.digest[:12]}. `edgepacb export --c` wrote this file; do not edit it. */\n"


def literal(value: object) -> str:
    """Floats are in hexadecimal, which no compiler rounds. A list or a tuple is in braces."""
    if isinstance(value, list | tuple):
        return f"{{{', '.join(map(literal, value))}}}"
    if isinstance(value, float | np.float32):
        return re.sub(r"\.?0*p", "p", float(value).hex()) + "f" * isinstance(value, np.float32)
    return str(int(value) if isinstance(value, bool) else value)


def table(declaration: str, values: Iterable[object], *, blank: object = 0) -> str:
    """C has no empty array, so one that is unused holds a `blank`."""
    items = ", ".join(map(literal, list(values) or [blank]))
    lines = textwrap.fill(items, 120, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)
    return f"{declaration} = {{\n{lines}\n}};\n"
