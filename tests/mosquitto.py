"""A real Mosquitto on loopback, and a plain client that plays the other programs on it."""

import base64
import getpass
import json
import os
import shutil
import socket
import subprocess
import threading
from contextlib import suppress

from paho.mqtt import client

from tests.processes import eventually, free_port

_TIME = "2023-11-14T22:13:20.250000001Z"


class Mosquitto:
    """A broker that keeps nothing on disk. `users` gives passwords, `acl` is an ACL file's text."""

    def __init__(self, folder, *, users=None, acl=None, tls=False):
        self.port, self.ca, self._folder = free_port(), folder / "broker.crt", folder
        self.url = f"{'mqtts' if tls else 'mqtt'}://127.0.0.1:{self.port}/site"
        lines = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1", "set_tcp_nodelay true"]
        lines.append(f"allow_anonymous {str(not users).lower()}")
        if users:
            (folder / "passwords").write_text("".join(f"{user}:{password}\n" for user, password in users.items()))
            self._run("mosquitto_passwd -U passwords")
            lines.append(f"password_file {folder / 'passwords'}")
        if acl:
            (folder / "acl").write_text(acl)
            lines.append(f"acl_file {folder / 'acl'}")
        if tls:
            self._run(
                "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout broker.key "
                "-out broker.crt -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
            )
            lines += [f"certfile {self.ca}", f"keyfile {folder / 'broker.key'}"]
        (folder / "mosquitto.conf").write_text("\n".join([*lines, ""]))

    def start(self):
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")
        assert program, "these tests need Mosquitto; run: apt-get install mosquitto"
        command = [program, "-c", self._folder / "mosquitto.conf"]
        self._popen = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        eventually(self._listens)

    def kill(self):
        self._popen.kill()
        self._popen.wait()

    def _listens(self):
        assert self._popen.poll() is None, "Mosquitto did not start"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def _run(self, command):
        subprocess.run(command.split(), cwd=self._folder, check=True, capture_output=True)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


class Program:
    """Another client of the broker. It has subscribed to `topic` by the time that it is made."""

    def __init__(self, broker, topic="site/results/#"):
        self.heard, subscribed = [], threading.Event()
        self._client = client.Client(client.CallbackAPIVersion.VERSION2)
        self._client.on_connect = lambda *_: self._client.subscribe(topic, qos=1)
        self._client.on_subscribe = lambda *_: subscribed.set()
        self._client.on_message = lambda _, __, message: self.heard.append((message.topic, message.payload))
        self._client.connect("127.0.0.1", broker.port)
        self._client.loop_start()
        assert subscribed.wait(60)

    def publish(self, topic, payload, **options):
        self._client.publish(topic, payload, qos=1, **options).wait_for_publish(60)

    def publish_all(self, messages):
        for each in [self._client.publish(topic, payload, qos=1) for topic, payload in messages]:
            each.wait_for_publish(60)

    def results(self, count):
        eventually(lambda: len(self.heard) >= count)
        return [json.loads(payload) for _, payload in self.heard]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()


def chirpstack(packet, unique="a", **fields):
    device = {"devEui": "00000000000000a1", "deviceName": "well"}
    data = base64.b64encode(packet).decode()
    return json.dumps({"deduplicationId": unique, "time": _TIME, "deviceInfo": device, "data": data, **fields})


def things_stack(packet, received_at=_TIME, **fields):
    uplink = {"frm_payload": base64.b64encode(packet).decode(), **fields}
    device = {"device_id": "pump", "dev_eui": "00000000000000B2"}
    return json.dumps({"end_device_ids": device, "received_at": received_at, "uplink_message": uplink})
