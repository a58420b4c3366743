import subprocess

import numpy as np
import pytest

from bench.data import labelled_digits
from edgepacb_server import MinCq, calibrate
from tests.faults import fault_run
from tests.processes import ROOT, free_port

pytestmark = pytest.mark.fleet


def test_20000_frames_through_20_kills_a_cut_link_and_two_replicas(tmp_path, keyring):
    digits, labels = labelled_digits()
    model = MinCq().fit(digits[:1500].reshape(1500, -1), labels[:1500])
    calibrate(model, digits[1500:4000], eta=0.02).save(bundle := tmp_path / "digits.bundle")
    frames = np.tile(digits, (4, 1, 1))

    ports = {shipped: free_port() for shipped in (5555, 5561, 5562, 9561, 9562)}
    config = (ROOT / "deploy" / "haproxy.cfg").read_text().replace("bind :", "bind 127.0.0.1:")
    for shipped, port in ports.items():
        config = config.replace(f":{shipped}", f":{port}").replace(f"port {shipped}\n", f"port {port}\n")
    (tmp_path / "haproxy.cfg").write_text(config)
    with subprocess.Popen(["/usr/sbin/haproxy", "-db", "-q", "-f", tmp_path / "haproxy.cfg"]) as haproxy:
        try:
            replicas = [(ports[5561], ports[9561]), (ports[5562], ports[9562])]
            counts = fault_run(tmp_path, bundle, frames, 20, replicas, f"127.0.0.1:{ports[5555]}", keyring)
        finally:
            haproxy.kill()
    print(counts)
    assert counts["merged"] == 20_000
    assert all(counts["by replica"])
