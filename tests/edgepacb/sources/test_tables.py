import gzip
import logging
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from edgepacb.errors import InputError, UsageError
from edgepacb.sources import SourceOptions, open_source

HEADER = "time,x,y,pressure,label\n"
ROWS = """\
2024-01-31 10:00:00.0,0.125,-1.5,1013.25,walk
2024-01-31 10:00:00.5,0.25,-1.25,1013.5,walk
2024-01-31 10:00:01.0,0.375,2,1012.75,café
2024-01-31 10:00:01.5,-0.5,1.75,998,café
"""
CLEAN = HEADER + ROWS
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
START = 1706695200.0
EXPECTED = [
    ([[0.125, -1.5, 1013.25], [0.25, -1.25, 1013.5]], START, "walk"),
    ([[0.375, 2, 1012.75], [-0.5, 1.75, 998]], START + 1, "café"),
]


@pytest.fixture
def table(tmp_path):
    def open_table(content, **options):
        (tmp_path / "a.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return open_source(tmp_path / "a.csv", SourceOptions(**options))

    return open_table


def values(source):
    return [item.frame.tolist() for item in source]


FORMS = {
    "clean": CLEAN,
    "no header": ROWS,
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "decomposed accent": CLEAN.replace("é", "e\u0301", 1),
    "padded with zeros": CLEAN + "\0" * 5000,
    "gzip": gzip.compress(CLEAN.encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(" ", "T").replace(",", "   "),
    "padded": CLEAN.replace(",", ", "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "decimal commas": EUROPEAN,
    "decimal commas among spaces": EUROPEAN.replace(" ", "T").replace(";", " "),
    "thousands points": EUROPEAN.replace("101", "1.01"),
    "thousands spaces": EUROPEAN.replace("101", "1\u00a001"),
    "thousands commas": CLEAN.replace("1013.25", '"1,013.25"'),
    "other minuses": CLEAN.replace("-1.5", "−1.5").replace("-1.25", "(1.25)").replace("-0.5", "0.5-"),
    "title": "Run 3, pump 7\n\n" + CLEAN,
    "details": "sep=,\nDevice,A1,,,\nRate,2,,,\n,,,,\n" + CLEAN,
    "groups and units": ",motion,motion,air,\n" + HEADER + "s,g,g,hPa,\n" + ROWS,
    "no units": HEADER + "-,-,-,-,-\n" + ROWS,
    "commented header": "# logger 2.1\n# " + CLEAN,
    "blank lines": CLEAN.replace("\n", "\n \n") + ",,,,\n,,,,\n",
    "trailing delimiters": HEADER + ROWS.replace("\n", ",\n"),
    "pandas index": "," + HEADER + "".join(f"{at},{row}\n" for at, row in enumerate(ROWS.splitlines())),
    "notes": HEADER.replace("\n", ",notes\n")
    + ROWS.replace("\n", ',"a,\nb"\n', 1).replace("k\n", "k,\n").replace("é\n", "é,\n"),
    "date and time apart": "date," + CLEAN.replace("2024-01-31 ", "31.01.2024,"),
    **{date: CLEAN.replace("2024-01-31", date) for date in ("31/01/2024", "1/31/2024", "31-01-2024")},
    "milliseconds": CLEAN.replace("2024-01-31 10:00:0", "170669520").replace(".0,", "000,"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_alike_however_it_was_saved(table, form):
    source = table(FORMS[form], window=2)
    assert [(item.frame.tolist(), item.captured_at, item.label) for item in source] == EXPECTED
    assert source.skipped == 0


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1,2,3\n", [[1, 2, 3]]),
        ("0,1,2\n3,4,5\n", [[0, 1, 2], [3, 4, 5]]),
        ("0,1,2\n17,4,980\n", [[17, 4, 980]]),
        ("0,1,2\n1,7,9\n", [[0, 1, 2], [1, 7, 9]]),
        ("0,1,2\n0.5,1.0,2.0\n", [[0.5, 1, 2]]),
        (",0,1\n0,7,8\n1,9,6\n", [[7, 8], [9, 6]]),
        ("label,0,1\n3,7,8\n5,9,6\n", [[7, 8], [9, 6]]),
        ("0,1,label\n7,8,3\n9,6,5\n", [[7, 8], [9, 6]]),
        ("time,400,410\n0.1,7,8\n0.2,9,6\n", [[7, 8], [9, 6]]),
        ("x,y\n1,2\n", [[1, 2]]),
        ("a,b,y\n1,2,0\n", [[1, 2]]),
        ("Run 3 of 5\nvolts\n 1.5\n-2\n3e2\n", [[1.5], [-2], [300]]),
        ("1,5 2,5\n3,5 4\n", [[1.5, 2.5], [3.5, 4]]),
        ("1,5;walk\n2,5;run\n", [[1.5], [2.5]]),
        ("x;y\n9.810;1.000\n0.125;2.500\n", [[9.81, 1], [0.125, 2.5]]),
        ("Device,A1\nSite,B\n\nt,x\n0,5\n1,6\n", [[5], [6]]),
        ("x,y,note\n1,2,\n3,4,odd\n5,6,\n", [[1, 2], [3, 4], [5, 6]]),
        ("x,y,note\n1,2,odd\n3,4,\n5,6,\n", [[1, 2], [3, 4], [5, 6]]),
        ("x,y,z\n1,2,\n3,4,\n5,6,7\n", [[5, 6, 7]]),
        ("x,y,z\n1,2,\n3,4,5\n5,6,7\n", [[3, 4, 5], [5, 6, 7]]),
    ],
)
def test_rows_are_frames(table, content, expected):
    assert values(table(content)) == expected


def test_a_row_of_thousands_of_columns_is_one_whole_frame(table):
    rows = np.arange(3 * 3000).reshape(3, -1) + 0.5
    assert values(table("\n".join(",".join(map(str, row)) for row in rows))) == rows.tolist()


def test_the_type_does_not_depend_on_the_first_rows(table):
    items = list(table("1\n" * 1500 + "0.1\n123456789012\n"))
    assert {item.frame.dtype.name for item in items} == {"float64"}
    assert values(items[-2:]) == [[0.1], [123456789012]]


@pytest.mark.parametrize("padding", range(5))
def test_the_first_bytes_may_end_within_a_character(table, padding):
    content = "x,label" + " " * padding + "\n" + f"1,{'歩' * 5000}\n" * 80
    assert {item.label for item in table(content)} == {"歩" * 5000}


def test_a_late_label_in_another_encoding_is_reported(table, caplog):
    content = "x,label\n" + f"1,{'a' * 5000}\n" * 220 + "2,café\n"
    assert values(table(content.encode("cp1252")))[-1] == [2]
    assert "line 222" in caplog.text
    assert list(table(content))[-1].label == "café"


def test_it_says_which_columns_it_took(table, caplog):
    caplog.set_level(logging.INFO)
    assert values(table("timestamp,id,a,b,is_anomaly\n1,1,2,3,0\n")) == [[2, 3]]
    assert "channels, in order: a, b; time: timestamp; label: is_anomaly; left out: id" in caplog.text


@pytest.mark.parametrize("columns", [["Pressure", "x", "y"], [4, 2, 3], ["4", "2-3"]])
def test_columns_are_chosen_by_name_or_number(table, columns):
    assert values(table(CLEAN, columns=columns))[0] == [1013.25, 0.125, -1.5]


def test_label_and_time_columns_can_be_named(table):
    content = "3,31/01/2024 10:00,7,8\n5,01/02/2024 10:00,9,6\n"
    (item,) = table(content, label_column=1, time_format="%d/%m/%Y %H:%M", classes=["5"])
    assert (item.index, item.label, item.captured_at, item.frame.tolist()) == (1, 5, START + 86400, [9, 6])
    assert [item.captured_at for item in table("a,b\n1500,1\n", time_column="a", time_format="ms")] == [1.5]


def test_one_date_shows_the_order_of_day_and_month_for_all(table):
    assert next(iter(table("01/02/2024 10:00,1\n13/02/2024 10:00,2\n"))).captured_at == START + 86400


def test_the_order_may_show_only_after_the_first_rows(table):
    assert next(iter(table("01/02/2024 10:00,1\n" * 1100 + "13/02/2024 10:00,2\n"))).captured_at == START + 86400


def test_a_date_in_doubt_is_settled_by_the_files_own_time_or_by_the_user(table):
    source = table("01/02/2024 10:00,1\n")
    with pytest.raises(InputError, match=r"line 1 .*'01/02/2024 10:00' is the day; give --time-format dmy"):
        list(source)
    os.utime(source.title, (0, START + 90_000))
    assert [item.captured_at for item in source] == [START + 86400]
    for date, order in [("01/02/2024", "dmy"), ("2/1/24", "mdy"), ("01.02.24", "dmy")]:
        assert [item.captured_at for item in table(f"{date} 10:00,1\n", time_format=order)] == [START + 86400]
    assert [item.captured_at for item in table("02/02/2024 10:00,1\n")] == [START + 2 * 86400]


@pytest.mark.parametrize(
    "moment",
    [
        *(
            "01/31/24 10:00:00 AM",
            "31/01/2024 11:00:00 +0100",
            "2024.01.31 10:00",
            "31-Jan-24 10:00",
            "31.01.2024 10:00",
        ),
        *("Wed Jan 31 10:00:00 UTC 2024", "2024/01/31 11:00:00 GMT+1", "2024-01-31 10:00:00:000"),
    ],
)
def test_times_are_read_as_loggers_write_them(table, moment):
    assert [item.captured_at for item in table(f"time,a\n{moment},1\n")] == [START]


def test_a_time_that_cannot_be_read_is_reported_and_costs_no_frame(table, caplog):
    assert [item.captured_at for item in table("time,a\nMay,1\n31 Jan 2024 10:00 CST,2\n")] == [None, None]
    assert caplog.text.count("--time-format") == 1


@pytest.mark.parametrize(("window", "stride"), [(4, None), (4, 1), (5, 3), (2, 7), (1, 2)])
def test_windows_slide(table, window, stride):
    signal = np.arange(40).reshape(20, 2) + 5
    source = table("".join(f"{a},{b}\n" for a, b in signal), window=window, stride=stride)
    starts = range(0, 21 - window, stride or window)
    assert values(source) == [signal[start : start + window].tolist() for start in starts]
    assert source.overlapping == ((stride or window) < window)


def test_windows_of_another_length_have_another_origin(table):
    source = table(CLEAN, window=2)
    other = open_source(source.title, SourceOptions(window=3))
    assert next(iter(source)).origin != next(iter(other)).origin


@pytest.mark.parametrize(
    "bad", ["4,", "4,NaN", "4,inf", "#DIV/0!,4", "4,about 4", "4", "4,4,4", '4,"4x', "a,b", '4,"4,5"']
)
def test_a_bad_row_is_reported_and_no_window_closes_over_it(table, caplog, bad):
    rows = [f"{at}.5,{at}" for at in range(9)]
    source = table("\n".join(["a,b", *rows[:4], bad, *rows[5:]]), window=3, stride=1)
    assert [(item.index, item.frame[0, 1]) for item in source] == [(0, 0), (1, 1), (5, 5), (6, 6)]
    assert source.skipped == 1
    assert "line 6" in caplog.text


@pytest.mark.parametrize("content", ["1,x\n3,4\n5,6\n", "a,b\nNaN,NaN\n3,4\n5,6\n", "a,b\n,2\n3,4\n5,6\n"])
def test_a_bad_first_row_is_not_dropped_in_silence(table, caplog, content):
    assert values(table(content)) == [[3, 4], [5, 6]]
    assert "line" in caplog.text


def test_a_row_of_totals_is_no_frame(table):
    assert len(values(table(CLEAN + "Total,1,1,4037,\n"))) == 4


def test_a_long_failure_does_not_flood_the_log(table, caplog):
    source = table("a\n1\n" + "NaN\n" * 3000 + "2\n")
    assert values(source) == [[1], [2]]
    assert source.skipped == 3000
    assert len(caplog.records) < 30


@pytest.mark.parametrize(("content", "mark"), [('a,b\n"1,234",5\n', "."), ("a;b\n1.234;5\n", ",")])
def test_an_ambiguous_number_needs_the_decimal_mark(table, content, mark):
    with pytest.raises(InputError, match=r"line 2 .* a is '1[.,]234'.*--decimal"):
        values(table(content))
    assert values(table(content, decimal=mark)) == [[1234, 5]]
    assert values(table(content, decimal=".,".replace(mark, ""))) == [[1.234, 5]]


def test_the_layout_can_be_given(table):
    assert values(table("volts\n1,5\n", delimiter=";")) == [[1.5]]
    assert values(table("1,2\n400,410\n7,8\n", header_line=2, columns=["410"])) == [[8]]
    assert values(table("Run, March\n1,2,3\n", header_line=0)) == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("content", "options", "error", "message"),
    [
        ("", {}, InputError, "is empty"),
        (HEADER, {}, InputError, "no rows of numbers"),
        (bytes(range(256)), {}, InputError, "no format"),
        ("volts\n1,5\n2,5\n", {}, InputError, "line 1 .* decimal marks"),
        ("x,y\n1,5,2,5\n", {}, InputError, "line 1 .* decimal marks"),
        (CLEAN, {"window": 5}, InputError, "4 row.* needs 5"),
        (CLEAN, {"window": 10**9}, InputError, "over the limit"),
        (("1.5," * 1025 + "\n") * 2, {"window": 2}, InputError, "1,025 columns.*--columns"),
        (CLEAN, {"columns": ["label"]}, InputError, "line 5: label is 'café'"),
        (CLEAN, {"columns": ["z"]}, UsageError, "no column z.*time, x, y"),
        (CLEAN, {"columns": [0]}, UsageError, "from 1 to 5"),
        (CLEAN, {"classes": ["run"]}, InputError, "--classes"),
        ("a,a\n1,2\n", {"columns": ["a"]}, UsageError, "several columns"),
        ("a,b\n" + "1,\n" * 1100 + "1,2\n", {}, InputError, "line 1102 .* b is '2' but was empty"),
        ("1,2\n" * 1100 + "1,2,3\n" * 1000, {}, InputError, "1,000 lines in a row"),
        ("1" * 5_000_000, {}, InputError, "over the limit"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str | bytes) else "",
)
def test_refusals_name_the_cause(table, content, options, error, message):
    with pytest.raises(error, match=message):
        values(table(content, **options))


def test_standard_input_is_read_as_it_arrives_until_ctrl_c():
    script = """
import signal
from edgepacb.sources import SourceOptions, open_source
signal.signal(signal.SIGINT, signal.default_int_handler)
print("ready", flush=True)
for item in open_source("-", SourceOptions(window=2)):
    print(item.frame.tolist(), item.origin, flush=True)
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], bufsize=0, **pipes) as process:
        process.stdin.write(b"Firmware 2\r\n")
        assert process.stdout.readline() == b"ready\n"
        time.sleep(0.5)
        process.stdin.write(b"a,b\r\n1,2\r\n3,4\r")
        assert process.stdout.readline() == b"[[1.0, 2.0], [3.0, 4.0]] None\n"
        process.stdin.write(b"\n5,6\n7,\xff\n1.5,2\n3,4\n")
        assert process.stdout.readline() == b"[[1.5, 2.0], [3.0, 4.0]] None\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == -signal.SIGINT
        assert b"skipped line 6 of standard input" in process.stderr.read()


def test_closing_ends_the_wait_on_a_quiet_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    source = open_source(tmp_path / "pipe")
    threading.Timer(0.05, source.close).start()
    assert list(source) == []
