"""Tables that could be misread in silence: decorated numbers, times under many names, and files that are not text."""

import gzip
import io
import os
import tarfile
import threading
import wave

import numpy as np
import pytest

from edgepacb.errors import InputError
from edgepacb.sources import SourceOptions
from edgepacb.sources.tables import Table

READINGS = np.random.default_rng(0).normal(0, 9, (30, 3)).round(2).tolist()
START = 1706695200.0  # 10:00 on 31 January 2024


@pytest.fixture
def read(tmp_path):
    def read_table(content, *, piped=False, **options):
        path, content = tmp_path / "a.csv", content if isinstance(content, bytes) else content.encode()
        if piped:
            os.mkfifo(path)
            writer = threading.Thread(target=path.write_bytes, args=(content,))
            writer.start()
        else:
            path.write_bytes(content)
        return list(Table(path, SourceOptions(**options)))

    return read_table


def written(form):
    return "".join(form.format(*row, at=at) + "\n" for at, row in enumerate(READINGS))


def values(items):
    return [item.frame.tolist() for item in items]


@pytest.mark.parametrize("header", ["", "a,b,c\n"])
@pytest.mark.parametrize(
    "form",
    [
        "ax: {}, ay: {}, az: {}",
        "a1={},a2={},a3={}",
        '{{"ax": {}, "ay": {}, "az": {}}}',
        "{} m/s2,{}°C,{} %",
        "{},{},{}kPa",
        "${},{} €,£ {}",
        "-> {},{},→{}",
        "[{}, {}, {}]",
        "({}, {}, {})",
        "({}),({}),({})",
        "<{},{},{}>",
        "'{}',“{}”,=\"{}\"",
        "{},{},{};",
        "\2{},{},{}\3",
        "~{},{}*,{}",
    ],
)
def test_a_decorated_number_is_read(read, header, form):
    items = read(header + written(form))
    assert values(items) == READINGS
    assert {item.label for item in items} == {None}


@pytest.mark.parametrize(
    "form",
    [
        "09:15:{at:02}.250 -> {},{},{}",
        "09:15:{at:02}.250 -> {} {} {}",
        "09:15:{at:02}.250 -> ax:{}\tay:{}\taz:{}",
        "[2024-01-31 09:15:{at:02}] {},{},{}",
        "[09:15:{at:02}] {} {} {}",
        "t:{at},ax:{},ay:{},az:{}",
        "time = {at} ax = {} ay = {} az = {}",
        "{at}ms,{},{},{}",
    ],
)
@pytest.mark.parametrize("piped", [False, True])
def test_a_time_within_the_line_is_no_channel(read, form, piped):
    items = read(written(form), piped=piped)
    assert values(items) == READINGS
    assert items[1].captured_at > items[0].captured_at
    assert items[0].label is None


def test_a_serial_monitor_stamps_the_header_too(read):
    items = read("09:14:59.000 -> a,b,c\n" + written("09:15:{at:02}.250 -> {},{},{}"))
    assert (values(items), items[0].names) == (READINGS, ("a", "b", "c"))


def test_names_within_the_rows_name_the_channels(read):
    first = read(written("ax: {}, ay: {}, az: {}"), columns=["az", "ax"])[0]
    assert (first.names, first.frame.tolist()) == (("az", "ax"), [READINGS[0][2], READINGS[0][0]])


def test_a_sign_is_never_taken_for_decoration(read):
    assert values(read("a,b,c\n-$1.5,–2.5,(3)\n-$2.5,–3.5,(4)\n")) == [[-1.5, -2.5, -3], [-2.5, -3.5, -4]]


@pytest.mark.parametrize(
    "form",
    [
        "{},{},T{}",
        "{},{},about {} or so",
        "{0},{1},{2}±0.1",
        "{},{},- 1.{at}",
        "{},{},{at}/64",
        "{},{},0x{at:02X}",
        "{},{},ch {at}",
        "2024-01-31 09:15:00 {},{},{}",
        "X{},Y{},Z{}",
    ],
)
def test_a_number_that_cannot_be_read_is_refused_by_its_line(read, form):
    with pytest.raises(InputError, match=r"line \d+ "):
        read(written(form))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,5 V\n2,6 V\n3,7 V\n4,900 mV\n", "line 5 .* b is '900 mV'"),
        ("a,b\n1,5k\n2,6k\n3,7k\n4,900\n", "line 5 .* b is '900'"),
        ("a,b\n1,↑5\n2,↓6\n3,↑7\n4,↓9\n", "line 2 .* b is '↑5'"),
        ("a,b\n1,off\n2,off\n3,21.5\n", "line 4 .* b is '21.5'"),
        ("a,b\n" + "1,off\n" * 1100 + "2,21.5\n", "line 1102 .* b is '21.5' but was text"),
        ("a,b\n" + "1,\n" * 1100 + "2,21.5 V\n", "line 1102 .* b is '21.5 V' but was empty"),
    ],
    ids=["units", "suffix", "arrows", "mostly text", "late among text", "late among none"],
)
def test_a_column_written_in_several_ways_is_refused_until_left_out(read, content, message):
    with pytest.raises(InputError, match=f"{message}.*--columns"):
        read(content)
    assert len(read(content, columns=["a"])) == content.count("\n") - 1


def test_a_decorated_first_row_is_not_passed_over_as_units(read, caplog):
    assert values(read("a,b\n~1,~2\n3,4\n5,6\n")) == [[3, 4], [5, 6]]
    assert "line 2" in caplog.text


def test_names_with_digits_are_labels_with_a_warning(read, caplog):
    assert [item.label for item in read("1,2,class_1\n3,4,class_2\n" * 2)] == ["class_1", "class_2"] * 2
    assert "line 1" in caplog.text


def test_a_column_named_as_a_label_or_a_note_may_hold_anything(read):
    items = read("a,note,label\n1,set to 3.5,5kg\n2,4.5 now,10kg\n")
    assert [(item.frame.tolist(), item.label) for item in items] == [([1], "5kg"), ([2], "10kg")]


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        *((name, 1e-9) for name in ("Timestamp[nanosec]", "timeStampNanos", "t (nanoseconds)")),
        *((name, 1e-6) for name in ("time_usec", "Time (µs)", "micros", "sensorTimestampMicroseconds")),
        *((name, 1e-3) for name in ("Time (milliseconds)", "timestampms", "uptime_msec", "millis since boot")),
        *((name, 1) for name in ("seconds_elapsed", "Zeit [Sek]", "Time (jiffies)", "capture time", "Time/sec")),
        ("Elapsed time (min)", 60),
        ("time in hours", 3600),
    ],
)
def test_a_time_is_no_channel_however_its_unit_is_spelt(read, name, unit):
    items = read(f"a,{name},b,c\n" + written("{},{at},{},{}"))
    assert values(items) == READINGS
    assert items[7].captured_at == pytest.approx(7 * unit)


@pytest.mark.parametrize(
    "name", ["T (°C)", "T_min", "t_sensor", "response time (ms)", "time_of_flight", "time_1", "dt"]
)
def test_a_reading_named_like_a_time_is_a_channel(read, name):
    assert values(read(f"{name},b,c\n" + written("{},{},{}"))) == READINGS


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("Date,a\n45322,1\n", {}, START - 36000),
        ("time,a\n45322.41666667,1\n", {}, START),
        ("Datum;a\n45322,41666667;1\n", {}, START),
        ("Date,Time,a\n45322,0.41666667,1\n", {}, START),
        ("Date,Time,a\n45322,10:00:00,1\n", {}, START),
        ("time,a\n45322.5,1\n", {"time_format": "excel"}, START + 7200),
        ("time,a\n45322.5,1\n", {"time_format": "s"}, 45322.5),
        ("time_ms,a\n45322,1\n", {}, 45.322),
        ("time,a\n45322.5,1\n", {}, None),
        ("date,a\n20240131,1\n", {}, START - 36000),
        ("time,a\n2024-01-31 10:00:00 PM,1\n", {}, START + 43200),
    ],
)
def test_serial_dates_are_not_1970(read, caplog, content, options, expected):
    (item,) = read(content, **options)
    assert (item.frame.tolist(), item.captured_at) == ([1], pytest.approx(expected, abs=1e-3))
    assert ("--time-format" in caplog.text) == (expected is None)


def test_a_count_of_seconds_does_not_turn_into_dates(read):
    assert [item.captured_at for item in read("time,a\n1.123456,1\n45322.123456,2\n")] == [1.123456, 45322.123456]


def samples():
    return np.r_[np.zeros(400), np.random.default_rng(0).normal(30, 15, 8000)].astype("<i2").tobytes()


def wav():
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(samples())
    return buffer.getvalue()


def tar():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("a.csv")
        member.size = len(content := written("{},{},{}").encode())
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def noise():
    return b"1,2\n3,4\n" + np.random.default_rng(0).bytes(20_000)


@pytest.mark.parametrize("make", [samples, wav, tar, noise])
@pytest.mark.parametrize("way", ["file", "gzip", "pipe", "gzip in a pipe"])
def test_a_binary_file_is_never_a_table(read, make, way):
    with pytest.raises(InputError, match=r"binary data|not text"):
        read(gzip.compress(make()) if "gzip" in way else make(), piped="pipe" in way)


@pytest.mark.parametrize("length", [20, 100, 400])
def test_a_devices_noise_at_boot_is_not_binary(read, length):
    greeting = np.random.default_rng(length).bytes(length) + b"\r\nready\r\n"
    assert values(read(greeting + written("{},{},{}").encode(), piped=True)) == READINGS
