"""The C encoder on seeded random frames under gcc and clang, on an emulated Cortex-M4, and in the Arduino sketch."""

import subprocess

import numpy as np
import pytest

from edgepacb.frames import DTYPES, FrameSpec
from tests.edgepacb.codecs.frames import STYLES, make
from tests.firmware import SANITISED, build, c_packets, on_cortex_m4, policy_for, python_packets

pytestmark = pytest.mark.fleet

CAPS = (4, 5, 6, 12, 51, 115, 222, 1 << 20)
SHAPES = {
    "window": [(1,), (2, 14), (7, 3), (257,), (600, 5), (9001,)],
    "image": [(1, 1), (2, 3, 4), (33, 1, 2), (17, 33, 3), (28, 28), (190, 181)],
}
LAYOUTS = [(kind, shape) for kind, shapes in SHAPES.items() for shape in shapes]
ARDUINO = """
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
enum { A0, HEX };
struct {
    void begin(long) {}
    void print(int digit, int) { printf("%x", digit); }
    void println(const char *text = "") { puts(text); }
} Serial;
unsigned long clock_us;
unsigned long micros() { return clock_us += 1000; }
int analogRead(int) { return 500; }
void delay(unsigned long) { exit(0); }
#include "examples/Uplink/Uplink.ino"
int main() { setup(); loop(); }
"""


def random_case(number):
    """Each layout comes twice, with other types and transforms. Frames differ in style, level and spread."""
    random, (kind, shape) = np.random.default_rng(number), LAYOUTS[number % len(LAYOUTS)]
    spec = FrameSpec(shape, DTYPES[(number + number // 6) % len(DTYPES)], kind)
    if random.random() < 0.3:
        spec = FrameSpec(shape, spec.dtype, kind, tuple(random.uniform(0.1, 30, spec.channels).tolist()))
    frames = []
    for seed in range(48 if spec.size < 4000 else 6):
        if "float" in spec.dtype:
            span = np.sort(random.normal(size=2)) * 10.0 ** random.integers(-2, 3)
        else:
            span = np.sort(random.uniform(np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max, 2))
        frames.append(make(shape, spec.dtype, STYLES[seed % len(STYLES)], seed, tuple(span)))
    transform = "wavelet" if number < len(LAYOUTS) else "cosine" if kind == "window" else "basis"
    policy = policy_for(spec, frames, transform if spec.size < 4000 or kind == "window" else "wavelet")
    return policy, [*frames, 0 * frames[0]]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("number", range(2 * len(LAYOUTS)))
def test_random_frames(number, compiler, tmp_path):
    policy, frames = random_case(number)
    program = build(policy, tmp_path, compiler, ["-O1", "-march=native", *SANITISED])
    assert c_packets(program, frames, CAPS) == python_packets(policy, frames, CAPS)


@pytest.mark.parametrize(("transform", "optimise"), [("wavelet", "-Os"), ("cosine", "-O2")])
def test_a_window_of_1800_samples_fits_a_cortex_m4(transform, optimise, tmp_path):
    """The packets are long, so that a fused multiplication would show in them."""
    spec = FrameSpec((1800,), "int16", "window")
    frames = [make(spec.shape, spec.dtype, style, seed) for seed, style in enumerate(STYLES)]
    policy = policy_for(spec, frames, transform)
    found = on_cortex_m4(policy, frames, tmp_path, optimise)
    assert found.packets == python_packets(policy, frames, CAPS[-1:])
    assert found.flash <= 24_000
    assert found.ram <= 48_000


def test_the_sketch_sends_the_packet_of_what_it_read(tmp_path):
    """It is built as C++ against a stand-in for Arduino's few functions."""
    spec = FrameSpec((100, 2), "int16", "window")
    policy = policy_for(spec, [make(spec.shape, spec.dtype, span=(0, 1023))], length=48)
    build(policy, tmp_path)
    (tmp_path / "sketch.cpp").write_text(ARDUINO)
    command = "cc -DARDUINO -c *.c && g++ -Wall -Werror -I . sketch.cpp *.o -o sketch && ./sketch"
    [expected] = python_packets(policy, [np.full(spec.shape, 500, np.int16)], [222])
    assert subprocess.check_output(command, shell=True, cwd=tmp_path, text=True).strip() == expected.hex()
