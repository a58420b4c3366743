"""The video codecs' kernels. They use only integers, so every machine gets the same pixels and the same gate.

Arrays are flat. The colour axes are Y = (R + G + B) / 3, U = (2G − R − B) / 4 and V = (R − B) / 2. Unlike television's,
they are orthogonal and of about one length, so an encoder that lowers its planes' error lowers σ².
"""

from edgepacb.codecs.jit import Array, get, inlined, int32, int64, kernel, put

CELL, TILE = 4, 16  # sides, in pixels
GREY = 128  # U and V of a pixel without colour

_THIRD = 21846  # in 65536ths: exact for the sum of three bytes


@kernel
def to_planes(rgb: Array, y: Array, u: Array, v: Array) -> None:
    for i in range(y.size):
        red, green, blue = int32(get(rgb, 3 * i)), int32(get(rgb, 3 * i + 1)), int32(get(rgb, 3 * i + 2))
        put(y, i, _third(red + green + blue + 1))
        put(u, i, (2 * green - red - blue + 4 * GREY + 1) >> 2)
        put(v, i, (red - blue + 2 * GREY) >> 1)


@kernel
def to_rgb(y: Array, u: Array, v: Array, rgb: Array) -> None:
    for i in range(y.size):
        luma, warmth = int32(get(y, i)), int32(get(v, i) - GREY)
        twice = int32(2 * get(u, i))
        magenta = int32(luma - _third(twice + 3) + 86)  # Y − 2(U − 128) / 3, rounded
        put(rgb, 3 * i, _byte(magenta + warmth))
        put(rgb, 3 * i + 1, _byte(luma + _third(2 * twice + 2) - 171))  # Y + 4(U − 128) / 3, rounded
        put(rgb, 3 * i + 2, _byte(magenta - warmth))


@kernel
def halve(planes: Array, width: int, halves: Array) -> None:
    """The mean of each 2×2 block. `width` is that of `halves`."""
    for row in range(halves.size // width):
        upper, lower, out = planes[4 * row * width :], planes[(4 * row + 2) * width :], halves[row * width :]
        for x in range(width):
            put(
                out, x, (get(upper, 2 * x) + get(upper, 2 * x + 1) + get(lower, 2 * x) + get(lower, 2 * x + 1) + 2) >> 2
            )


@kernel
def double(halves: Array, width: int, planes: Array) -> None:
    """Each sample as a 2×2 block. `width` is that of `halves`."""
    for row in range(planes.size // (2 * width)):
        source, out = halves[row // 2 * width :], planes[2 * row * width :]
        for x in range(width):
            put(out, 2 * x, get(source, x))
            put(out, 2 * x + 1, get(source, x))


@kernel
def sum_cells(picture: Array, channels: int, columns: Array, cells: Array) -> None:
    """The sum of each cell in each channel. `columns` is room for one row of the picture."""
    line, across = columns.size, columns.size // CELL
    for row in range(cells.size // across):
        band, out = picture[CELL * row * line :], cells[row * across :]
        for i in range(line):
            put(columns, i, get(band, i) + get(band, line + i) + get(band, 2 * line + i) + get(band, 3 * line + i))
        for i in range(line - 3 * channels):  # three in four of these are not needed, but the loop vectorises
            right = get(columns, i + 2 * channels) + get(columns, i + 3 * channels)
            put(columns, i, get(columns, i) + get(columns, i + channels) + right)
        for channel in range(channels):
            for i in range(0, across, channels):
                put(out, i + channel, get(columns, CELL * i + channel))


@kernel
def tile_changes(cells: Array, others: Array, across: int, channels: int, changes: Array) -> None:
    """For each tile, the sum of its cells' squared differences. A row of cells has `across` sums."""
    side, tile = TILE // CELL, 0
    for top in range(0, cells.size, side * across):
        for left in range(top, top + across, side * channels):
            total = 0
            for start in range(left, left + side * across, across):
                for i in range(start, start + side * channels):
                    step = int64(get(cells, i)) - int64(get(others, i))
                    total += step * step
            put(changes, tile, total)
            tile += 1


@kernel
def tile_spreads(cells: Array, across: int, channels: int, spreads: Array) -> None:
    """For each tile, the variance of its cells' sums over all channels, times the square of its number of cells."""
    side, tile = TILE // CELL, 0
    for top in range(0, cells.size, side * across):
        for left in range(top, top + across, side * channels):
            total = squares = 0
            for start in range(left, left + side * across, across):
                for cell in range(start, start + side * channels, channels):
                    brightness = 0
                    for i in range(cell, cell + channels):
                        brightness += int64(get(cells, i))
                    total, squares = total + brightness, squares + brightness * brightness
            put(spreads, tile, side * side * squares - total * total)
            tile += 1


@inlined
def _third(value: int) -> int:
    return int32(int32(int32(value) * int32(_THIRD)) >> 16)


@inlined
def _byte(value: int) -> int:
    return min(max(int32(value), int32(0)), int32(255))
