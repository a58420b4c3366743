"""`export --c`. tests/fleet/test_firmware.py has more frames, more compilers and a Cortex-M4."""

import subprocess

import numpy as np
import pytest

from edgepacb.cli import main
from edgepacb.errors import InputError
from edgepacb.frames import FrameSpec
from edgepacb_server import calibrate
from edgepacb_server.firmware import export_c
from tests import toy
from tests.edgepacb.codecs.frames import STYLES, blobs, make
from tests.firmware import build, c_packets, policy_for, python_packets

CASES = {
    "wavelet": FrameSpec((19, 21, 3), "uint16", "image"),
    "cosine": FrameSpec((70, 5), "float32", "window", (1.0, 3.0, 0.5, 1.0, 2.0)),
    "basis": FrameSpec((16, 16), "uint8", "image"),
}


@pytest.mark.parametrize("transform", CASES)
def test_the_packets_equal_pythons(transform, tmp_path):
    spec = CASES[transform]
    frames = [make(spec.shape, spec.dtype, style, seed) for seed, style in enumerate(STYLES)]
    frames += list(blobs(40)) if transform == "basis" else []
    policy, caps = policy_for(spec, frames, transform), (4, 5, 11, 51, 222, 9999)
    program = build(policy, tmp_path)
    assert c_packets(program, frames[:10], caps) == python_packets(policy, frames[:10], caps)
    assert c_packets(program, frames[:1], (0, 3)) == [b"", b""]
    if spec.dtype == "float32":
        bad = [np.where(frames[0] > 2.9, np.float32(value), frames[0]) for value in (np.nan, -np.inf)]
        assert c_packets(program, bad, [51]) == [b"", b""]


def test_an_export_tests_itself_and_keeps_an_edited_sketch(tmp_path):
    calibrate(toy.model, toy.frames(30, seed=1), eta=0.2, max_bytes=60).save(tmp_path / "bundle")
    folder = tmp_path / "new" / "edgepacb"
    command, sketch = (
        ["export", str(tmp_path / "bundle"), "--c", "-o", str(folder)],
        folder / "examples/Uplink/Uplink.ino",
    )
    assert main(command) == 0
    sketch.write_text("my own")
    assert (main(command), sketch.read_text()) == (0, "my own")
    check = "cc *.c -o self_test && ./self_test"
    assert subprocess.check_output(check, shell=True, cwd=folder) == b"ok\n"
    coder = folder / "edgepacb.c"
    coder.write_text(coder.read_text().replace("0x1021", "0x1023"))
    assert subprocess.run(check, shell=True, cwd=folder, capture_output=True).stdout.startswith(b"FAILED")


def test_a_refusal_names_the_calibration_that_would_do(toy_bundle, tmp_path, caplog, capsys):
    assert main(["export", str(toy_bundle), "--c", "-o", str(tmp_path / "c")]) != 0
    assert "calibrate again with --max-bytes" in caplog.text + capsys.readouterr().err
    spec = FrameSpec((40, 40, 3), "uint8", "image")
    with pytest.raises(InputError, match="grey images"):
        export_c(policy_for(spec, [make(spec.shape)]), tmp_path / "c")
    assert not (tmp_path / "c").exists()
