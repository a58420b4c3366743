"""A real webhook's receiver on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.processes import free_port


class Receiver:
    """It listens only inside its `with` block, always on the same port. `status` may wait, and picks each reply's."""

    def __init__(self, status=lambda post: 200):
        self.port, self.posts, self.logins, self._status = free_port(), [], set(), status
        self.url = f"http://127.0.0.1:{self.port}/hook?secret=1"

    def __enter__(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                post = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if (status := receiver._status(post)) == 200:
                    receiver.posts.append(post)
                    receiver.logins.add(self.headers["Authorization"])
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
