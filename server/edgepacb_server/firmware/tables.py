"""A policy as C's constants and tables, which c/edgepacb_internal.h declares. They come from the reference's plan."""

from collections.abc import Iterator

import numpy as np

from edgepacb.codecs.embedded import layout, transforms
from edgepacb.codecs.embedded.params import Params
from edgepacb.codecs.embedded.plan import Plan
from edgepacb.codecs.jit import Array
from edgepacb.packets.packet import HEADER_BYTES, check_start, level_scale
from edgepacb.policy import Policy
from edgepacb_server.firmware.syntax import literal, table, title

_FLOATS = {"float32": "float", "float64": "double"}
_NONE = "EPB_NONE"
_TANGENTS = 129  # sizes that an int8 has


class PolicyTables:
    """The two generated files of a policy with a fixed length."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._params = policy, Params.unpack(policy.params)
        self._plan = Plan(policy.spec, self._params)
        self._bands = _bands(self._plan.transform) if self._params.mean.size else []

    def header(self) -> str:
        policy, params, plan = self._policy, self._params, self._plan
        spec, transform = policy.spec, plan.transform
        level_start, level_step = level_scale(policy)
        public = {"SAMPLES": spec.size, "CHANNELS": spec.channels, "PACKET_BYTES": HEADER_BYTES + policy.length}
        inner = {
            "CHECK_START": check_start(policy),
            "LEVEL_START": level_start,
            "LEVEL_STEP": level_step,
            "RATIO": plan.ratio,
            "WIDE": not plan.narrow,
            "SCALED": bool(spec.scales),
            "COLOUR": transform.colour,
            "EXPONENT": params.exponent,
            "HEIGHT": transform.height,
            "WIDTH": transform.width,
            "LEVELS": params.levels,
            "COSINE": bool(params.block),
            "MEAN_FACTOR": np.float32(np.sqrt(1 / transform.width)),
            "BASIS": params.mean.size,
            "BANDS": len(self._bands),
            "TURNS": params.turns.size,
            "GRIDS": plan.layout.grids.size,
            "NODES": plan.layout.nodes,
            "FIRST_PLANE": plan.trees.first_plane,
            "RATE": params.rate,
        }
        lines = [
            title(policy, "The sizes"),
            "#ifndef EDGEPACB_POLICY_H\n#define EDGEPACB_POLICY_H\n\n#include <stdint.h>\n",
            f"/* A frame has the shape {spec.shape}, in C's order. */",
            f"typedef {_FLOATS.get(spec.dtype, f'{spec.dtype}_t')} edgepacb_sample;",
            *(f"#define EDGEPACB_{name} {value}" for name, value in public.items()),
            "\n/* The rest is for the encoder itself. */",
            f"typedef uint{16 if plan.layout.nodes < 1 << 15 else 32}_t epb_index;",
            *(f"#define EPB_{name} ({literal(value)})" for name, value in inner.items()),
            "\n#endif\n",
        ]
        return "\n".join(lines)

    def source(self) -> str:
        params, plan, spec = self._params, self._plan, self._policy.spec
        passes, axes = plan.layout.passes, plan.headers.blank_levels[["red", "green", "blue"]][:3]
        bands = [(np.float32(b.gain), b.start, b.pitch * (b.height > 1), b.height, b.width) for b in self._bands]
        angles = np.column_stack(transforms.cosine_and_sine(np.arange(_TANGENTS if params.turns.size else 0) / 256))
        tables = [
            table("const epb_grid epb_grids[]", self._grids()),
            table("const epb_index epb_order[]", passes["grid"][passes["refines"] == 0]),
            table("const int8_t epb_priors[]", params.weights),
            table("const uint8_t epb_points[]", params.points),
            table("const double epb_centres[]", params.centres if params.centres.size else [0.0] * spec.channels),
            table("const double epb_scales[]", spec.scales or [1.0] * spec.channels),
            table("const float epb_colour_axes[]", _floats(np.array(axes.tolist() if plan.transform.colour else []))),
            table("const float epb_cosines[]", _cosine_factors(plan.transform) if params.block else ()),
            table("const float epb_window[]", plan.transform.cosines[-plan.transform.width :]),
            table("const epb_band epb_bands[]", bands, blank=[0]),
            table("const uint16_t epb_means[]", params.mean.view("<u2")),
            table("const uint16_t epb_places[]", plan.transform.basis["place"]),
            table("const uint8_t epb_turns[]", b"".join(map(_packed_turn, params.turns.tolist()))),
            table("const float epb_angles[]", _floats(angles)),
        ]
        return "\n".join([title(self._policy, "The tables"), '#include "edgepacb_internal.h"\n', *tables])

    def _grids(self) -> Iterator[tuple[object, ...]]:
        """The reference finds a related grid by where its marks start, and C by its number."""
        grids = self._plan.layout.grids
        by_marks = {marks: number for number, marks in enumerate(grids["marks"].tolist())}
        for number, grid in enumerate(grids):
            band = grids[number - grid["depth"]]
            steps = grid[["twin", "other_twin", "cousin", "other_cousin"]].tolist()
            related = [by_marks[int(grid["marks"]) + step] if step else _NONE for step in steps]
            yield (
                *(band[name] for name in ("gain", "values", "pitch")),
                *(grid[name] for name in ("list", "height", "width")),
                related[:2],
                related[2:],
                by_marks.get(int(grid["finer"]), _NONE),
                *(grid[name] for name in ("depth", "orientation", "channel", "strength")),
            )


def _bands(transform: transforms.Transform) -> list[layout.Band]:
    channels, colour, height, width, levels, cosines, *_ = transform
    if cosines.size:
        return layout.cosine_bands(channels, height, width)
    return layout.wavelet_bands(channels, height, width, levels, colour)


def _cosine_factors(transform: transforms.Transform) -> Array:
    """The entries of the two forward matrices, each once, by its angle within half a turn."""
    width = transform.width
    fourth, _, second, _ = transform.cosines[:-width].reshape(4, width, width)
    samples, frequencies = 2 * np.arange(width)[:, np.newaxis] + 1, 2 * np.arange(width)
    factors = np.zeros(4 * width + 1, np.float32)
    for matrix, steps in ((fourth, frequencies + 1), (second[:, 1:], frequencies[1:])):
        angles = samples * steps % (8 * width)
        factors[np.minimum(angles, 8 * width - angles)] = matrix
    return factors


def _floats(values: Array) -> Array:
    return values.astype(np.float32).ravel()


def _packed_turn(turn: tuple[int, int, int]) -> bytes:
    first, second, tangent = turn
    return (first << 20 | second << 8 | tangent & 0xFF).to_bytes(4)
