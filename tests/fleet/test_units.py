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
