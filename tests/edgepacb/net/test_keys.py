import pytest

from edgepacb.cli import main
from edgepacb.errors import InputError
from edgepacb.net import keys


def test_keygen_keeps_the_secret_private_and_never_overwrites(tmp_path, capsys):
    assert main(["keygen", str(tmp_path / "new" / "pole.7")]) == 0
    secret = tmp_path / "new" / "pole.7.key"
    pair = keys.read_pair(secret)
    assert secret.stat().st_mode & 0o777 == 0o600
    assert pair.public == keys.read_public(tmp_path / "new" / "pole.7.pub")
    assert pair.secret.decode() not in capsys.readouterr().out
    assert main(["keygen", str(secret)]) == 1
    assert keys.read_pair(secret) == pair


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_key_that_went_through_windows_still_opens(keyring, encoding):
    path = keyring / "sensor.pub"
    key = keys.read_public(path)
    path.write_bytes(f" {path.read_text().strip()}\r\n\r\n".encode(encoding))
    assert keys.read_public(path) == key


def test_the_wrong_file_is_named_as_such(keyring):
    with pytest.raises(InputError, match="holds a secret key"):
        keys.read_public(keyring / "sensor.key")
    with pytest.raises(InputError, match="holds a public key"):
        keys.read_pair(keyring / "sensor.pub")
    (keyring / "cut.pub").write_text((keyring / "sensor.pub").read_text()[:-3])
    with pytest.raises(InputError, match="not an edgepacb key"):
        keys.read_public(keyring / "cut.pub")
