import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgepacb.errors import UsageError
from edgepacb.frames import FrameSpec
from edgepacb_server.errors import ModelError
from edgepacb_server.models import ModelOptions, load_model, unpack_model
from edgepacb_server.models.remote.http_client import AUTHORIZATION_VARIABLE, MAX_ANSWER_BYTES
from tests.server.models.graphs import random_frames, repacked
from tests.server.models.inference_server import InferenceServer

FRAMES = random_frames(4, (8, 6, 3))
ECHOED = FRAMES.transpose(0, 3, 1, 2).reshape(4, -1) / 255
TRITON = {"name": "triton", "version": "2.51.0", "extensions": ["model_configuration", "binary_tensor_data"]}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv(AUTHORIZATION_VARIABLE, raising=False)
    server = InferenceServer()
    yield server
    server.stop()


def trickle(handler):
    handler.begin(1000)
    for _ in range(1000):
        handler.wfile.write(b" ")
        time.sleep(0.02)


def binary_answer(datatype, size):
    output = {"name": "echo", "datatype": datatype, "shape": [4, 2], "parameters": {"binary_data_size": size}}
    return {"outputs": [output]}


def cut_short(handler):
    handler.begin(1000)
    handler.close_connection = True


@pytest.mark.parametrize("ending", ["", "/", "/infer"])
def test_shape_and_type_come_from_the_metadata(server, ending):
    model = load_model(server.url + ending)
    assert (str(model.spec_for(None)), model.digest) == ("8×6×3 uint8 image", None)
    np.testing.assert_allclose(repacked(model).scores(FRAMES), ECHOED, atol=1e-7)
    (sent,) = server.requests[0]["inputs"]
    assert (sent["name"], sent["datatype"], sent["shape"]) == ("image", "FP32", [4, 3, 8, 6])
    assert server.requests[0]["outputs"] == [{"name": "echo"}]


def test_options_stand_in_for_missing_metadata(server):
    server.metadata = {"name": "echo", "platform": "", "inputs": [], "outputs": []}
    model = repacked(load_model(server.url, ModelOptions(layout="nf", input_type="uint8", model_batch=3)))
    assert model.spec_for(FrameSpec.of(FRAMES[0])).shape == (8, 6, 3)
    np.testing.assert_array_equal(model.scores(FRAMES), FRAMES.reshape(4, -1))
    sent = [(request["inputs"][0]["datatype"], request["inputs"][0]["shape"]) for request in server.requests]
    assert sent == [("UINT8", [3, 144]), ("UINT8", [1, 144])]


@pytest.mark.parametrize("about", [TRITON, {"name": "kserve", "version": "0.14.1", "extensions": []}])
@pytest.mark.parametrize("datatype", ["FP16", "FP32"])
@pytest.mark.parametrize("publishes_outputs", [True, False])
def test_tensors_are_binary_where_the_server_takes_that(server, about, datatype, publishes_outputs):
    server.about, server.metadata["inputs"][0]["datatype"] = about, datatype
    if not publishes_outputs:
        del server.metadata["outputs"]
    np.testing.assert_allclose(repacked(load_model(server.url)).scores(FRAMES), ECHOED, atol=1e-3)
    assert "data" not in server.requests[0]["inputs"][0]
    assert str(server.requests[0]).count("binary_data") == 2, "the answer is asked for in binary too"


@pytest.mark.parametrize(
    "about", [None, ["no", "mapping"], b"<html>", {"name": "kserve", "version": "0.13.1"}, {"extensions": None}]
)
def test_other_servers_get_json(server, about):
    server.about = about
    np.testing.assert_allclose(load_model(server.url).scores(FRAMES), ECHOED, atol=1e-7)
    assert "binary" not in str(server.requests)


def test_bfloat16_scores_are_read_past_a_text_output(server):
    server.metadata["outputs"] = []
    answer = binary_answer("BF16", 16)
    answer["outputs"].insert(
        0, {"name": "label", "datatype": "BYTES", "shape": [4], "parameters": {"binary_data_size": 20}}
    )
    server.respond = lambda handler: handler.send(answer, tail=b"\1\0\0\0a" * 4 + b"\x80\x3f\x20\xc0" * 4)
    np.testing.assert_array_equal(load_model(server.url).scores(FRAMES), [[1, -2.5]] * 4)


@pytest.mark.parametrize(("given", "sizes"), [(None, [3, 1]), (8, [3, 1]), (2, [2, 2])])
def test_a_batch_is_no_larger_than_triton_allows(server, given, sizes):
    server.about, server.max_batch_size = TRITON, 3
    np.testing.assert_allclose(
        load_model(server.url, ModelOptions(model_batch=given)).scores(FRAMES), ECHOED, atol=1e-7
    )
    assert [request["inputs"][0]["shape"][0] for request in server.requests] == sizes


def test_one_connection_is_reused_and_replaced_once_the_server_closes_it(server):
    model = load_model(server.url)
    for _ in range(3):
        model.scores(FRAMES)
    assert server.connections == 1
    server.hangs_up = True
    for _ in range(3):
        np.testing.assert_allclose(model.scores(FRAMES), ECHOED, atol=1e-7)
    assert server.connections == 3


def test_threads_get_their_own_answers(server):
    model = load_model(server.url)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda row: model.scores(FRAMES[[row % 4]])[0], range(40)))
    np.testing.assert_allclose(answers, np.tile(ECHOED, (10, 1)), atol=1e-7)


@pytest.mark.parametrize(
    ("respond", "message"),
    [
        (lambda handler: handler.send({"error": "out of memory"}, 500), "HTTP 500 .*out of memory"),
        (lambda handler: handler.send(b"", 307), "HTTP 307"),
        (lambda handler: handler.send(b"<html>"), "malformed"),
        (lambda handler: handler.send([]), "malformed"),
        (lambda handler: handler.send_output([1.0], [4, 2]), "malformed"),
        (lambda handler: handler.send_output([None] * 576, [4, 144]), "NaN"),
        (lambda handler: handler.send_output([1, 2, 3, 4], [4, 1], "INT64"), "--model-output"),
        (lambda handler: handler.send(bytes(MAX_ANSWER_BYTES + 1)), "over 32 MB"),
        (lambda handler: handler.send(binary_answer("FP32", 8), tail=bytes(8)), "malformed"),
        (cut_short, "IncompleteRead"),
    ],
)
def test_a_bad_answer_is_an_error_that_spoils_no_later_call(server, respond, message):
    model = load_model(server.url)
    server.respond = respond
    with pytest.raises(ModelError, match=message):
        model.scores(FRAMES)
    server.respond = None
    np.testing.assert_allclose(model.scores(FRAMES), ECHOED, atol=1e-7)


@pytest.mark.parametrize("respond", [lambda handler: time.sleep(20), trickle])
def test_a_slow_server_is_given_up_on(server, respond):
    packed = load_model(server.url).pack() | {"options": {"model_timeout": 0.1}}
    server.respond = respond
    with pytest.raises(ModelError, match=r"did not answer within 0\.1 s"):
        unpack_model(packed).scores(FRAMES)


def test_a_wrong_or_dead_url_is_explained(server):
    with pytest.raises(ModelError, match=r"HTTP 404 .*no such model"):
        load_model(server.url + "2")
    server.metadata = {"name": "a server, not a model", "extensions": []}
    with pytest.raises(ModelError, match="did not describe a model"):
        load_model(server.url)
    server.metadata = b"<html>"
    with pytest.raises(ModelError, match="did not answer in JSON"):
        load_model(server.url)
    server.stop()
    with pytest.raises(ModelError, match="check that its server is running"):
        load_model(server.url)


def test_a_password_is_used_but_never_stored_or_shown(server, monkeypatch, caplog):
    server.authorization = "Basic bWU6aHVudGVyQDI="  # me:hunter@2
    model = load_model(server.url.replace("//", "//me:hunter%402@"))
    assert model.scores(FRAMES).shape == ECHOED.shape
    with pytest.raises(ModelError, match=AUTHORIZATION_VARIABLE) as refusal:
        repacked(model).scores(FRAMES)
    monkeypatch.setenv(AUTHORIZATION_VARIABLE, server.authorization)
    again = repacked(model)
    assert again.scores(FRAMES).shape == ECHOED.shape
    shown = f"{model.pack()} {again.pack()} {caplog.text} {refusal.value}"
    assert "hunter" not in shown
    assert server.authorization not in shown


@pytest.mark.parametrize("form", ["http://{}?token=hunter2", "grpc://me:hunter2@{}", "http://me:hunter2/x@{}"])
def test_a_malformed_url_is_not_repeated(server, form):
    with pytest.raises(UsageError, match="must look like") as refusal:
        load_model(form.format(server.url.removeprefix("http://")))
    assert "hunter" not in str(refusal.value)
