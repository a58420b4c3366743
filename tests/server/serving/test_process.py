"""What only a real `serve` process shows: its banner, its signals, and what `status` imports."""

import signal
import subprocess
import sys
from dataclasses import replace

from edgepacb_server import Bundle
from tests.processes import Serve, eventually

STATUS = """
import sys
from edgepacb.cli import main
main(["status", "--metrics", sys.argv[1]])
sys.exit(" ".join({"numba", "zmq"} & set(sys.modules)) or None)
"""


def test_warnings_show_at_the_start_and_in_the_status_and_sighup_reloads(toy_bundle):
    bundle = Bundle.load(toy_bundle)
    replace(bundle, certificate=replace(bundle.certificate, warnings=("Mind the\x1b gap.",))).save(toy_bundle)
    with Serve(toy_bundle) as server:
        status = subprocess.run([sys.executable, "-c", STATUS, server.metrics], capture_output=True, text=True)
        assert (status.returncode, status.stderr) == (0, "")
        for shown in (server.log, status.stdout):
            assert ("Warning: Mind the" in shown, "\x1b" in shown) == (True, False)
        server.popen.send_signal(signal.SIGHUP)  # the file is unchanged, so nothing else makes the server read it
        eventually(lambda: "is served already" in server.log or server.popen.poll() is not None)
        assert server.popen.poll() is None
