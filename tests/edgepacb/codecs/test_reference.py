"""The kernels against the slow decoders that were written from docs/reference/code-format.md."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgepacb.codecs.embedded import Embedded
from edgepacb.codecs.exact import encode_exact
from tests.edgepacb.codecs import reference
from tests.edgepacb.codecs.frames import cases, quick, specs
from tests.edgepacb.codecs.test_golden import GOLDEN, each_vector, unpacked

SMALL = {"sides": (1, 2, 3, 5, 9), "lengths": (1, 2, 7, 40)}


@each_vector
def test_the_golden_vectors(vector):
    spec, frame = unpacked(vector)
    *lossy, exact = (payload for _, payload, *_ in vector["rungs"])
    stream = b"".join(lossy)
    for prefix in (stream[:1], stream[: len(stream) // 3], stream):
        ours = Embedded(spec, vector["params"]).decoder().feed(prefix, False)
        assert ours.tobytes() == reference.decode_embedded(prefix, spec, vector["params"]).tobytes()
    assert reference.decode_exact(exact, spec).tobytes() == frame.tobytes()


def test_the_golden_vectors_cover_every_exact_method():
    assert {vector["rungs"][-1][1][0] for vector in GOLDEN["vectors"]} == {0, 1, 2, 3}


@pytest.mark.filterwarnings("ignore:overflow")
@quick(60)
@given(specs(**SMALL), st.binary(max_size=60))
def test_any_bytes_mean_the_same_frame(spec, stream):
    assert Embedded(spec).decoder().feed(stream, False).tobytes() == reference.decode_embedded(stream, spec).tobytes()


@quick(60)
@given(cases(**SMALL))
def test_exact_encodings(case):
    spec, frame = case
    assert reference.decode_exact(encode_exact(frame, spec), spec).tobytes() == frame.tobytes()
