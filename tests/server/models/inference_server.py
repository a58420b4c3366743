"""A small Open Inference Protocol server on loopback, whose model echoes its input."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

PATH = "/v2/models/echo"
JSON_LENGTH = "Inference-Header-Content-Length"
DATATYPES = {"FP16": "<f2", "FP32": "<f4", "FP64": "<f8", "UINT8": "u1", "INT64": "<i8"}


class InferenceServer(ThreadingHTTPServer):
    """Tests change `metadata` and `model`, or set `respond` to a function of the handler that answers instead."""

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
        self.about = None  # the server's own metadata
        self.max_batch_size = 0
        self.model = lambda inputs: {"echo": next(tensor.reshape(len(tensor), -1) for tensor in inputs.values())}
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
        elif self.path == "/v2" and self.server.about:
            self.send(self.server.about)
        elif self.path == f"{PATH}/config":
            self.send({"name": "echo", "max_batch_size": self.server.max_batch_size})
        else:
            self.send({"error": "no such model"}, 404)

    def do_POST(self):
        body = io.BytesIO(self.rfile.read(int(self.headers["Content-Length"])))
        request = json.loads(body.read(int(self.headers.get(JSON_LENGTH, -1))))
        self.server.requests.append(request)
        if self.server.respond:
            self.server.respond(self)
        elif self.headers["Authorization"] != self.server.authorization or self.path != f"{PATH}/infer":
            self.send({"error": "not for you"}, 403)
        else:
            self.infer(request, body)

    def infer(self, request, rest):
        """Like Triton, it refuses FP16 in JSON, and a batch over its limit."""
        inputs = {}
        for each in request["inputs"]:
            dtype, size = DATATYPES[each["datatype"]], each.get("parameters", {}).get("binary_data_size")
            if (dtype == "<f2" and size is None) or each["shape"][0] > self.server.max_batch_size > 0:
                return self.send({"error": "FP16 in JSON, or too large a batch"}, 400)
            flat = np.array(each["data"], dtype) if size is None else np.frombuffer(rest.read(size), dtype)
            inputs[each["name"]] = flat.reshape(each["shape"])
        arrays, outputs, tail = self.server.model(inputs), [], b""
        all_binary = request.get("parameters", {}).get("binary_data_output")
        for wanted in request.get("outputs") or [{"name": name} for name in arrays]:
            array = arrays[wanted["name"]]
            datatype = next(name for name, dtype in DATATYPES.items() if array.dtype == dtype)
            outputs.append({"name": wanted["name"], "datatype": datatype, "shape": array.shape})
            if wanted.get("parameters", {}).get("binary_data", all_binary):
                outputs[-1]["parameters"] = {"binary_data_size": array.nbytes}
                tail += array.tobytes()
            else:
                outputs[-1]["data"] = array.ravel().tolist()
        return self.send({"outputs": outputs}, tail=tail)

    def send_output(self, data, shape, datatype="FP32"):
        self.send({"outputs": [{"name": "echo", "datatype": datatype, "shape": shape, "data": data}]})

    def send(self, message, status=200, tail=b""):
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.begin(len(body + tail), status, len(body) if tail else None)
        self.wfile.write(body + tail)

    def begin(self, length, status=200, json_length=None):
        self.send_response(status)
        if json_length:
            self.send_header(JSON_LENGTH, str(json_length))
        self.send_header("Content-Length", str(length))
        self.end_headers()
        self.close_connection = self.server.hangs_up

    def log_message(self, *args):
        pass
