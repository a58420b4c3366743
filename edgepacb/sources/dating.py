"""When a recording or a picture began, from the places where recorders and cameras write that down."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

_MOMENT = re.compile(
    r"(?<!\d)((?:19[89]|20\d)\d)[-:/._]?(\d\d)[-:/._]?(\d\d)(?:[T _$-]| at )?(\d\d)[-:._h]?(\d\d)[-:._m]?(\d\d)"
    r"(?:[.,](\d+)|\d{3})?(?!\d)(Z|[-+]\d\d:?\d\d)?"
)  # from 1980 on, since a clock that was never set says 1970 or 1904
_AUDIOMOTH = re.compile(r"Recorded at ([\d:.]+) (\d\d)/(\d\d)/(\d{4}) \(UTC(?:([-+])(\d+)(?::(\d\d))?)?\)")
_TAGS = ("com.apple.quicktime.creationdate", "creation_time", "date_recorded", "datetime", "date", "creation time")
_ZONE_STEP, _FURTHEST_ZONE = 15 * 60, 26 * 3600  # seconds between two time zones
_SLACK = 3.0  # seconds. FAT keeps a file's time to two


def began(path: Path, stated: Iterable[object], seconds: float = 0.0) -> float:
    """The first of the `stated` texts that holds a date and a time, or else the start that the file itself suggests.

    A file that lasts `seconds` was last modified when it ended, unless it has been copied since. A time with no zone is
    local, unless the file's own time shows that it is from another zone.
    """
    by_file = path.stat().st_mtime - seconds
    for moment in filter(None, map(_parse, stated)):
        gap = by_file - moment.timestamp()
        zones = round(gap / _ZONE_STEP) * _ZONE_STEP
        shifted = not moment.tzinfo and abs(zones) <= _FURTHEST_ZONE and abs(gap - zones) <= _SLACK
        return moment.timestamp() + (zones if shifted else 0)
    # The time in a name has no zone, and may be a whole session's. So it counts only where the file's own is far off.
    named = _parse(re.sub(r"(?<=\d{6})[-.,](?=\d+$)", "_", path.stem))  # a counter after it is no zone
    return named.timestamp() if named and abs(by_file - named.timestamp()) > _FURTHEST_ZONE else by_file


def in_tags(tags: Mapping[str, str], seconds: float) -> Iterator[str]:
    """What may state the start among a recording's tags, as FFmpeg names them. The likeliest comes first."""
    tags = {name.lower(): text for name, text in tags.items()}
    if found := _AUDIOMOTH.search(tags.get("comment", "")):
        clock, day, month, year, sign, hours, minutes = found.groups("")
        yield f"{year}-{month}-{day} {clock}{sign or '+'}{hours:0>2}:{minutes:0>2}"
    if "com.android.version" in tags and (ended := _parse(tags.get("creation_time"))):  # Android stamps the end
        yield datetime.fromtimestamp(ended.timestamp() - seconds, UTC).isoformat()
    yield from (tags[name] for name in _TAGS if name in tags)
    yield f"{tags.get('date')} {tags.get('creation_time') or tags.get('time')}"  # Broadcast Wave keeps the two apart
    if found := re.search(r"\b(recorded|start(ed)?)\b.{0,50}", tags.get("comment", ""), re.IGNORECASE):
        yield found[0]


def _parse(text: object) -> datetime | None:
    if found := _MOMENT.search(str(text)):
        year, month, day, hour, minute, second, fraction, zone = found.groups("")
        with suppress(ValueError):
            return datetime.fromisoformat(f"{year}-{month}-{day}T{hour}:{minute}:{second}.{fraction or 0}{zone}")
    return None
