import pytest

from edgepacb.errors import InputError
from edgepacb.text import decode

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "text", ["", "cat\ndog\n", "°C\nx\n", "Öl\nBüro\n", "niño\r\nÜ\r\nAÑO\n", "a;€\n1,5;2\n", "pä$$"]
)
def test_a_few_words_read_alike_in_every_encoding(text, encoding):
    assert decode(text.encode(encoding)) == text


def test_other_bytes_are_refused():
    with pytest.raises(InputError, match="save it as UTF-8"):
        decode(bytes(range(255)))
