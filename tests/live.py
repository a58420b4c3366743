"""A real server on a thread of the test's own process, which starts far sooner than another, and a bare peer."""

import argparse
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from typing import NamedTuple

import zmq

from edgepacb.cli.settings import parse_with_settings
from edgepacb.net import keys
from edgepacb.net.endpoints import Endpoint
from edgepacb.protocol import messages as m
from edgepacb.protocol import wire
from edgepacb_server.commands import serve
from edgepacb_server.commands.status import fetch
from edgepacb_server.serving.server import Server
from tests.processes import ANY_PORT


class Live(NamedTuple):
    url: str
    metrics: str
    publish: str
    results: str
    page: str
    server: Server

    @property
    def guarantee(self):
        return self.server.pipeline.model_named("").guarantee

    def status(self):
        return fetch(Endpoint.parse(self.metrics))


@contextmanager
def serving(*arguments):
    parser = argparse.ArgumentParser()
    serve.add_arguments(parser)
    with serve.assembled(parse_with_settings(parser, "serve", [*ANY_PORT, *map(str, arguments)])) as (
        server,
        addresses,
    ):
        thread = threading.Thread(target=server.run, daemon=True)
        thread.start()
        try:
            yield Live(*addresses, server)
            assert thread.is_alive(), "the server's loop died"
        finally:
            server.drain()
            thread.join()


def rows(path, query="SELECT * FROM results ORDER BY seq"):
    with closing(sqlite3.connect(path)) as database, database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(query)]


_READER = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.execute("BEGIN")
print(database.execute("SELECT count(*) FROM results").fetchone(), flush=True)
sys.stdin.read()
database.close()
"""


@contextmanager
def open_cursor(path):
    """Another program in the middle of reading the results. SQLite treats connections of one process differently."""
    command = [sys.executable, "-S", "-c", _READER, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        assert reader.stdout.readline()
        yield


class Peer:
    """Sends whatever a test likes to the test's own server."""

    def __init__(self, url, key=None, server_key=None, **options):
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        for name, value in {"linger": 0, "rcvtimeo": 30_000, "sndtimeo": 30_000, **options}.items():
            setattr(self.socket, name, value)
        if key:
            self.socket.curve_publickey, self.socket.curve_secretkey = keys.read_pair(key)
            self.socket.curve_serverkey = keys.read_public(server_key)
        self.socket.connect(url)

    def send(self, message):
        self.socket.send(message if isinstance(message, bytes) else wire.encode(message))

    def receive(self):
        return wire.decode_server_message(self.socket.recv())

    def ask(self, message):
        self.send(message)
        return self.receive()

    def greet(self, stream=bytes(8), name="peer", feed=""):
        return self.ask(m.Hello(stream, name, b"", feed))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
