"""The exported C encoder, built and run: on this machine under the sanitisers, and on an emulated Cortex-M4."""

import io
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgepacb.codecs.embedded import learning
from edgepacb.codecs.embedded.params import default_params
from edgepacb.packets.packet import HEADER_BYTES, packet_of
from edgepacb.policy import Policy, current_version, longest_length
from edgepacb_server.firmware import export_c

HERE = Path(__file__).parent
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
SANITISED = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
_INSTRUCTIONS_A_TICK = 40  # the timer runs at 25 MHz, and with -icount an instruction takes 1 ns


def policy_for(spec, frames, transform="wavelet", length=None):
    """With the "wavelet", the "cosine" transform, or a "basis" that is fitted to the frames."""
    params = learning._with_ranges(spec, default_params(spec)[0], frames)
    if transform == "cosine":
        params = replace(params, levels=0, block=32)
    if transform == "basis":
        params = learning._with_basis(learning.TrainingSet(spec, frames, [1e-3, 1e-3]), params)
    usual = float(np.ldexp(1.0, 2 * params.exponent - 4))
    version = current_version("embedded")
    return Policy(spec, "embedded", (usual,), version, params.pack(), length=length or longest_length(spec))


def python_packets(policy, frames, caps):
    lengths = [min(cap - HEADER_BYTES, policy.length) for cap in caps]
    return [packet_of(policy, policy.codec.cut(frame, length)) for frame in frames for length in lengths]


def build(policy, folder, compiler="cc", flags=("-O0", *SANITISED)):
    export_c(policy, folder)
    sources = [HERE / "pipe.c", *folder.glob("*.c")]
    command = [compiler, *STRICT, *flags, "-DEDGEPACB_NO_MAIN", "-I", folder, *sources, "-o", folder / "pipe"]
    subprocess.run(command, check=True)
    return folder / "pipe"


def c_packets(program, frames, caps):
    """For each frame, a packet under each cap."""
    given, quiet = np.asarray(frames).tobytes(), {"ASAN_OPTIONS": "detect_leaks=0"}
    run = subprocess.run([program, *map(str, caps)], input=given, stdout=subprocess.PIPE, env=quiet, check=True)
    output = io.BytesIO(run.stdout)
    return [output.read(int(np.frombuffer(length, np.uint32)[0])) for length in iter(lambda: output.read(4), b"")]


class Emulated(NamedTuple):
    """The whole program's bytes, with its frame, its packet and the deepest stack; and each frame's results."""

    flash: int
    ram: int
    instructions: list[int]
    packets: list[bytes]


def on_cortex_m4(policy, frames, folder, optimise="-Os"):
    """In GNU C, as Arduino builds it, where the compiler fuses multiplications and additions unless it is stopped."""
    export_c(policy, folder)
    sources = [HERE / "m4.c", *(each for each in folder.glob("*.c") if "self_test" not in each.name)]
    linking = ["-nostartfiles", "--specs=nano.specs", "-T", HERE / "m4.ld", "-Wl,--gc-sections"]
    options = [*_M4, "-std=gnu11", optimise, "-ffunction-sections", "-fdata-sections", "-I", folder, *linking]
    subprocess.run(["arm-none-eabi-gcc", *options, *sources, "-o", folder / "m4.elf"], check=True)
    text, data, bss = map(int, subprocess.check_output(["arm-none-eabi-size", folder / "m4.elf"]).split()[6:9])
    (folder / "frames.bin").write_bytes(np.asarray(frames).tobytes())
    machine = ["-M", "mps2-an386", "-nographic", "-nic", "none", "-semihosting", "-icount", "shift=0"]
    command = ["qemu-system-arm", *machine, "-kernel", "m4.elf"]
    subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=600)
    layout = [("ticks", "<u4"), ("stack", "<u4"), ("packet", f"V{HEADER_BYTES + policy.length}")]
    results = np.fromfile(folder / "packets.bin", layout)
    instructions = (_INSTRUCTIONS_A_TICK * results["ticks"]).tolist()
    return Emulated(text + data, data + bss + int(results["stack"].max()), instructions, results["packet"].tolist())
