import numpy as np
import pytest

from edgepacb.codecs.exact import decode_exact
from edgepacb.errors import ProtocolError
from edgepacb.frames import FrameSpec
from edgepacb.protocol import messages as m
from edgepacb.protocol import wire
from edgepacb.protocol.ticks import LOOK_BYTES, Ticks

FRAMES = np.random.default_rng(0).integers(0, 256, (2, 96, 96, 3), np.uint8)
SPEC = FrameSpec.of(FRAMES[0])


def fetched(ticks, what, seq):
    request = wire.decode_server_message(wire.encode(m.Fetch(7, what, b"s", seq)))
    reply = wire.decode_sensor_message(wire.encode(ticks.fetch(request)))
    assert reply.ticket == 7
    return reply.part


def test_a_tick_gives_a_look_of_fixed_length_or_its_exact_frame_and_other_frames_give_nothing():
    (ticks := Ticks()).keep(b"s", 0, FRAMES[0], SPEC, still=False)
    assert LOOK_BYTES - 10 < len(fetched(ticks, "look", 0).payload) <= LOOK_BYTES
    assert np.array_equal(decode_exact(fetched(ticks, "exact", 0).payload, SPEC), FRAMES[0])
    assert fetched(ticks, "exact", 1) is None


def test_a_changed_tick_outlasts_a_long_stillness_but_memory_is_bounded():
    ticks = Ticks()
    for second in range(300):
        ticks.keep(b"s", 10 * second, FRAMES[0], SPEC, still=second > 200)
    kept = [second for second in range(300) if (b"s", 10 * second) in ticks._changed | ticks._still]
    assert kept == [*range(169, 201), *range(296, 300)]


@pytest.mark.parametrize("fields", [[23, 0, "clip?", b"s", 0], [23, -1, "look", b"s", 0], [23, 0, "look", "s", 0]])
def test_a_malformed_request_is_refused(fields):
    with pytest.raises(ProtocolError):
        wire.decode_server_message(wire.msgpack.packb(fields))
