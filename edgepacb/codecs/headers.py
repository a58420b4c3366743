"""Checks of untrusted image files, made before a library allocates what their headers ask for.

Each accepts only the layout that edgepacb's own encoder writes, for a picture of the given shape.
"""

import struct
from collections.abc import Iterator

_SOF0, _DHT, _SOS, _DQT, _APP0 = 0xC0, 0xC4, 0xDA, 0xDB, 0xE0
_SIZ, _COD, _QCD, _COM, _SOT = 0x51, 0x52, 0x5C, 0x64, 0x90
_OBU_SEQUENCE, _OBU_DELIMITER, _OBU_FRAME = 0x0A, 0x12, 0x32  # each with the flag that says a size follows


def is_jpeg(file: bytes, shape: tuple[int, ...]) -> bool:
    """One baseline scan over all components."""
    components = 3 if len(shape) == 3 else 1
    sized = False
    for marker, body, _ in _segments(file, b"\xff\xd8"):
        if marker == _SOS:
            return sized and body[:1] == bytes([components])
        if marker == _SOF0 and not sized and body.startswith(struct.pack(">BHHB", 8, *shape[:2], components)):
            sized = True
        elif marker not in (_APP0, _DQT, _DHT):
            break
    return False


def is_jpeg2000(file: bytes, shape: tuple[int, ...], bits: int) -> bool:
    """A bare codestream of one tile in one part, with one layer, precincts of 256×256 and blocks of 64×64."""
    components = 3 if len(shape) == 3 else 1
    extent = struct.pack(">IIII", shape[1], shape[0], 0, 0)
    size = bytes(2) + 2 * extent + struct.pack(">H", components) + components * bytes([bits - 1, 1, 1])
    seen = []
    for marker, body, end in _segments(file, b"\xff\x4f"):
        seen.append(marker)
        if marker == _SIZ and body != size:
            break
        if marker == _COD and ((body[2:4], body[6:9]) != (b"\0\1", b"\4\4\0") or body[10:].strip(b"\x88")):
            break
        if marker == _SOT:
            one_part = body == struct.pack(">HIBB", 0, len(file) - end + 10, 0, 1) and file[end:].startswith(
                b"\xff\x93"
            )
            return one_part and seen == [_SIZ, _COD, _QCD, _COM, _SOT]
    return False


def is_webp(file: bytes, shape: tuple[int, ...]) -> bool:
    """One lossy key frame."""
    start = b"\x9d\x01\x2a" + struct.pack("<HH", shape[1], shape[0])
    return file.startswith(b"RIFF") and file[8:16] == b"WEBPVP8 " and file[23:30] == start


def is_avif(file: bytes, shape: tuple[int, ...]) -> bool:
    """One item, which is all of the data box. AV1 has a size of its own, and that is what its decoder allocates."""
    boxes = _boxes(file)
    if [name for name, _ in boxes] != [b"ftyp", b"meta", b"mdat"]:
        return False
    meta, coded = _boxes(boxes[1][1][4:]), boxes[2][1]
    if [name for name, _ in meta] != [b"hdlr", b"pitm", b"iloc", b"iinf", b"iprp"]:
        return False
    location, items, properties = (body for _, body in meta[2:])
    sizes = [body for _, box in _boxes(properties)[:1] for name, body in _boxes(box) if name == b"ispe"]
    return (
        location == struct.pack(">IHHHHHII", 0, 0x4400, 1, 1, 0, 1, len(file) - len(coded), len(coded))
        and (items[:6], items[22:26]) == (b"\0\0\0\0\0\1", b"av01")
        and sizes == [struct.pack(">III", 0, shape[1], shape[0])]
        and _is_av1_still(coded, shape)
    )


def _is_av1_still(coded: bytes, shape: tuple[int, ...]) -> bool:
    units = _av1_units(coded)
    if [kind for kind, _ in units] != [_OBU_DELIMITER, _OBU_SEQUENCE, _OBU_FRAME]:
        return False
    bits = "".join(f"{byte:08b}" for byte in units[1][1][:8].ljust(8, b"\0"))
    middle = 18 + int(bits[10:14], 2) + 1
    end = middle + int(bits[14:18], 2) + 1
    still = bits[3:5] == "11"  # the reduced header, under which a frame cannot override the size
    return still and (int(bits[middle:end], 2) + 1, int(bits[18:middle], 2) + 1) == shape[:2]


def _av1_units(coded: bytes) -> list[tuple[int, bytes]]:
    """The first few units, each a kind and a body; none if one overruns."""
    units: list[tuple[int, bytes]] = []
    at = 0
    while at < len(coded) and len(units) < 4:
        kind, size = coded[at], 0
        at += 1
        for place, byte in enumerate(coded[at : at + 4]):
            size |= (byte & 0x7F) << 7 * place
            at += 1
            if byte < 0x80:
                break
        else:
            return []
        units.append((kind, coded[at : at + size]))
        at += size
    return units if at == len(coded) else []


def _segments(file: bytes, start: bytes) -> Iterator[tuple[int, bytes, int]]:
    """The marker, body and end of each segment in a JPEG or JPEG 2000 header."""
    at = len(start)
    while file.startswith(start) and at + 4 <= len(file) and file[at] == 0xFF:
        end = at + 2 + int.from_bytes(file[at + 2 : at + 4])
        if not at + 4 <= end <= len(file):
            return
        yield file[at + 1], file[at + 4 : end], end
        at = end


def _boxes(content: bytes) -> list[tuple[bytes, bytes]]:
    """The name and body of each ISO media box; none unless they fill `content` exactly."""
    boxes, at = [], 0
    while at < len(content) and (size := int.from_bytes(content[at : at + 4])) >= 8:
        boxes.append((content[at + 4 : at + 8], content[at + 8 : at + size]))
        at += size
    return boxes if at == len(content) else []
