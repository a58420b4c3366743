import argparse
import gzip
import io
import itertools
import struct
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest

from edgepacb.errors import InputError, UsageError
from edgepacb.sources import SourceOptions, open_source
from edgepacb.sources.options import add_source_arguments, source_options

X = np.random.default_rng(0).integers(0, 256, (6, 8, 9), dtype="uint8")
Y = np.array([3, 5, 1, 3, 5, 5])


def read(source, **options):
    return list(open_source(source, SourceOptions(**options)))


def stacked(items):
    return np.stack([item.frame for item in items])


def idx(array):
    return struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape) + array.astype("uint8").tobytes()


def npy_header(shape, fortran_order=False):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"shape": shape, "fortran_order": fortran_order, "descr": "|u1"})
    return header.getvalue()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X.astype("int64"), X.astype(">u4")])
def test_npz_gives_plain_frames_with_labels(tmp_path, save, x):
    save(tmp_path / "a.npz", x=x, y=Y)
    source = open_source(tmp_path / "a.npz")
    items = list(source)
    assert source.count == 6
    assert np.array_equal(stacked(items), X)
    assert np.array_equal(stacked(source), X)
    assert all(item.frame.dtype == "uint8" and item.frame.flags.carray for item in items)
    assert [(item.index, item.label, item.origin[1]) for item in items] == [(i, y, i) for i, y in enumerate(Y)]


@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (X > 99, "uint8"),
        (X.astype("float16"), "float32"),
        (X.astype("int8"), "int16"),
        (X.astype(">i2"), "int16"),
        (X.astype("int64") - 1, "int32"),
        (X.astype("int64") << 40, "float64"),
        (X.astype("int64").reshape(6, 24, 3), "int32"),
    ],
)
def test_other_types_keep_their_values(tmp_path, x, dtype):
    np.save(tmp_path / "a.npy", x)
    for source in (tmp_path / "a.npy", x, list(x), iter(x)):
        frames = stacked(read(source))
        assert frames.dtype == dtype
        assert np.array_equal(frames, x)


@pytest.mark.parametrize("y", [Y[:, None], np.eye(6)[Y], Y.astype("float32"), Y.astype(str), Y.astype("S")])
def test_classes_match_labels_in_any_form(tmp_path, y):
    np.savez(tmp_path / "a.npz", x=X, y=y)
    source = open_source(tmp_path / "a.npz", SourceOptions(classes=["3", 5], limit=4))
    assert [item.index for item in source] == [0, 1, 3, 4]
    assert source.count == 4


def test_options_that_cannot_apply_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=Y)
    with pytest.raises(UsageError, match="label 7; choose --classes from 1, 3, 5"):
        read(tmp_path / "a.npz", classes=[3, 7])
    with pytest.raises(UsageError, match="has no labels"):
        read(X, classes=[3])
    with pytest.raises(UsageError, match="--window does not apply"):
        read(X, window=4)


@pytest.mark.parametrize(
    "options",
    [{"limit": 0}, {"fps": float("nan")}, {"stride": 2}, {"classes": "35"}, {"delimiter": "ab"}, {"decimal": ";"}],
)
def test_options_out_of_range_are_refused(options):
    with pytest.raises(UsageError, match=f"--{next(iter(options))}"):
        SourceOptions(**options)


def test_flags_become_options():
    parser = argparse.ArgumentParser()
    add_source_arguments(parser)
    assert "%d/%m" in parser.format_help()
    assert source_options(parser.parse_args([])) == SourceOptions()
    args = parser.parse_args(["--classes", "3, 5", "--delimiter", "tab", "--header-line", "0"])
    assert source_options(args) == SourceOptions(classes=("3", "5"), delimiter="\t", header_line=0)


def test_channels_first_are_moved_last():
    x = np.stack([X, X // 2, X // 3], axis=1)
    assert np.array_equal(stacked(read(x)), np.moveaxis(x, 1, 3))
    assert np.array_equal(stacked(read(iter(x))), np.moveaxis(x, 1, 3))


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_idx_finds_its_labels(tmp_path, suffix, pack):
    (tmp_path / f"t10k-images-idx3-ubyte{suffix}").write_bytes(pack(idx(X)))
    (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(Y)))
    items = read(tmp_path / f"t10k-images-idx3-ubyte{suffix}")
    assert np.array_equal(stacked(items), X)
    assert [item.label for item in items] == Y.tolist()


def test_an_endless_generator_that_reuses_its_buffer():
    def camera(buffer):
        for count in itertools.count():
            buffer[:] = count
            yield buffer

    assert [item.frame[0] for item in read(camera(np.zeros(4, "int16")), limit=3)] == [0, 1, 2]


def test_a_list_of_python_integers_reads_as_the_array_would():
    assert stacked(read(X.tolist())).dtype == "uint8"


def test_the_origin_changes_with_the_file_but_not_with_the_choice_of_frames(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=Y)
    before = read(tmp_path / "a.npz")[1].origin
    assert read(tmp_path / "a.npz", classes=[5])[0].origin == before
    np.savez(tmp_path / "a.npz", x=X[:5])
    assert read(tmp_path / "a.npz")[1].origin != before


@pytest.mark.parametrize("name", ["big.npy", "big.npz"])
def test_large_files_are_not_loaded(tmp_path, name):
    (np.save if name == "big.npy" else np.savez_compressed)(tmp_path / name, np.zeros((2000, 100, 100), "uint8"))
    tracemalloc.start()
    try:
        assert sum(1 for _ in open_source(tmp_path / name)) == 2000
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x_train": X, "y_train": Y}, "no array named x, only x_train, y_train"),
        ({"x": X.astype(object)}, "pickle"),
        ({"x": X, "y": Y.astype(object)}, "pickle"),
        ({"x": X, "y": Y[:4]}, "6 frames and .* shape \\(4,\\)"),
        ({"x": X[:0]}, "one or more frames"),
        ({"x": Y}, "first axis"),
        ({"x": X * 1j}, "complex"),
        ({"x": X.astype("int64") << 54}, "beyond 2\\^53"),
    ],
)
def test_unusable_arrays_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.npz")


@pytest.mark.parametrize("header", [npy_header((2, 10**5, 10**5)), npy_header((10**9, 28, 28), fortran_order=True)])
def test_bombs_are_refused_by_their_header(tmp_path, header):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", header)
    with pytest.raises(InputError, match="limit"):
        open_source(tmp_path / "a.npz")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a-images-idx3-ubyte.gz"])
def test_damaged_files_raise_nothing_but_input_errors(tmp_path, name):
    path, random = tmp_path / name, np.random.default_rng(1)
    {"y": np.save, "z": np.savez_compressed}[name[-1]](path, X)
    whole = gzip.compress(idx(X)) if "idx" in name else path.read_bytes()
    for length in range(0, len(whole), 23):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError):
            read(path)
    refused = 0
    for _ in range(100):
        damaged = bytearray(whole)
        damaged[random.integers(128)] ^= 1 << random.integers(8)
        path.write_bytes(damaged)
        try:
            read(path)
        except InputError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    ("source", "message"),
    [(7, "no source"), ({"x": X}, "no source"), ([], "no frames"), ("no/such", "does not exist"), ("ftp://a", "ftp")],
)
def test_what_is_no_source_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        read(source)


def test_readers_are_imported_only_when_needed():
    script = "import sys, edgepacb.sources; print({'PIL', 'av', 'edgepacb_server'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
