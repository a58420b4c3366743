"""`edgepacb demo --live`: a real server and three made-up feeds, until Ctrl-C."""

import argparse
import json
import logging
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from edgepacb import Agent
from edgepacb.cli.settings import parse_with_settings
from edgepacb.errors import EdgepacbError
from edgepacb.frames import Frame
from edgepacb_server.commands import demo_site, serve_options
from edgepacb_server.commands.serve_assembly import assembled

_CAMERA_RATE, _PUMP_RATE = 5.0, 1.0  # frames a second
_SETTINGS = f"""
[serve.models.yard]
bundle = "{demo_site.__name__}:detector"
video = true
shape = "{demo_site.HEIGHT},{demo_site.WIDTH},3"
class-names = NAMES
min-score = 0.5
detect = "person,car"
slack = 500

[serve.models.pump]
bundle = "{demo_site.__name__}:vibration"
shape = "{demo_site.WINDOW},1"
dtype = "int16"
alarm-above = {demo_site.ALARM_LEVEL}
"""


def run_live(metrics: str) -> int:
    print("Starting a server with two made-up cameras and a pump.", flush=True)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="edgepacb-")))
        server, addresses = stack.enter_context(assembled(_arguments(folder, metrics)))
        logging.getLogger("edgepacb").setLevel(logging.ERROR)
        feeds = [(name, "yard", demo_site.camera(name, _CAMERA_RATE), _CAMERA_RATE) for name in demo_site.CAMERAS]
        for name, model, frames, rate in [*feeds, ("pump", "pump", demo_site.pump(_PUMP_RATE), _PUMP_RATE)]:
            agent = stack.enter_context(Agent(addresses.bind, feed=name, model=model, when_full="drop", timeout=0.1))
            threading.Thread(target=_play, args=(agent, frames, rate), daemon=True).start()
        print(f"Open {addresses.page} to watch them. Ctrl-C ends it, and nothing is kept.", flush=True)
        server.run()
    return 0


def _arguments(folder: Path, metrics: str) -> argparse.Namespace:
    (names := folder / "names.txt").write_text("\n".join(demo_site.CLASS_NAMES))
    (settings := folder / "demo.toml").write_text(_SETTINGS.replace("NAMES", json.dumps(str(names))))
    serve_options.add_arguments(parser := argparse.ArgumentParser())
    flags = ["--config", settings, "--state", folder, "--bind", "127.0.0.1:0", "--metrics", metrics, "--eta", 0.05]
    return parse_with_settings(parser, "serve", list(map(str, flags)))


def _play(agent: Agent, frames: Iterator[Frame], rate: float) -> None:
    began = time.monotonic()
    with suppress(EdgepacbError):  # the agent has closed
        for step, frame in enumerate(frames):
            time.sleep(max(0, began + step / rate - time.monotonic()))
            agent.submit(frame)
