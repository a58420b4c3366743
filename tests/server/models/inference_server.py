"""A small Open Inference Protocol server on loopback, whose model echoes its input."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PATH = "/v2/models/echo"


class InferenceServer(ThreadingHTTPServer):
    """Tests change `metadata`, or set `respond` to a function of the handler that answers in the model's place."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{PATH}"
        self.metadata = {
            "name": "echo",
            "platform": "test",
            "inputs": [{"name": "image", "datatype": "FP32", "shape": [-1, 3, 8, 6]}],
            "outputs": [
                {"name": "label", "datatype": "INT64", "shape": [-1]},
                {"name": "echo", "datatype": "FP32", "shape": [-1, -1]},
            ],
        }
        self.respond = None
        self.authorization = None
        self.hangs_up = False
        self.requests = []
        self.connections = 0
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that gives up on an answer is what some tests are about."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections += 1

    def do_GET(self):
        if self.headers["Authorization"] != self.server.authorization:
            self.send({"error": "who are you?"}, 401)
        elif self.path == PATH:
            self.send(self.server.metadata)
        else:
            self.send({"error": "no such model"}, 404)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        if self.server.respond:
            self.server.respond(self)
        elif self.headers["Authorization"] != self.server.authorization or self.path != f"{PATH}/infer":
            self.send({"error": "not for you"}, 403)
        else:
            rows, data = request["inputs"][0]["shape"][0], request["inputs"][0]["data"]
            self.send_output(data, [rows, len(data) // rows])

    def send_output(self, data, shape, datatype="FP32"):
        self.send({"outputs": [{"name": "echo", "datatype": datatype, "shape": shape, "data": data}]})

    def send(self, message, status=200):
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.begin(len(body), status)
        self.wfile.write(body)

    def begin(self, length, status=200):
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.end_headers()
        self.close_connection = self.server.hangs_up

    def log_message(self, *args):
        pass
