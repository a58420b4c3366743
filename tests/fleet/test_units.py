import subprocess

import pytest

from tests.processes import ROOT

pytestmark = pytest.mark.fleet


@pytest.mark.parametrize("unit", ["edgepacb-agent.service", "edgepacb-server.service"])
def test_the_unit_verifies_and_is_hardened(unit):
    path = ROOT / "deploy" / unit
    verified = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")
    subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=25", path], check=True)


def test_the_server_sees_gpus_and_has_a_folder_to_import_a_model_from():
    lines = (ROOT / "deploy" / "edgepacb-server.service").read_text().splitlines()
    assert {"WorkingDirectory=/etc/edgepacb", "DeviceAllow=char-nvidia* rw", "DeviceAllow=char-drm rw"} <= set(lines)
    assert "PrivateDevices=yes" not in lines
