"""The choice of an accelerator. Real sessions on the CPU stand in for one, with the faults that one may have."""

import itertools

import numpy as np
import onnxruntime
import pytest

from edgepacb.frames import FrameSpec
from edgepacb_server import Bundle
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.models import ModelOptions, load_model
from edgepacb_server.models.onnx.session import OnnxSession
from tests.server.models.test_onnx import FRAMES, LOGITS, save_linear

RUNS = itertools.count()


def out_of_memory(_):
    raise RuntimeError("out of memory")


@pytest.fixture
def predictor(tmp_path):
    model = load_model(save_linear(tmp_path / "m.onnx"), ModelOptions(input_divisor=255))
    return Predictor.of(model, FrameSpec.of(FRAMES[0]), FRAMES)


@pytest.fixture
def install(monkeypatch):
    """Takes, for each accelerator, what it does to the scores."""

    def install(**faults):
        class Session(onnxruntime.InferenceSession):
            def __init__(self, content, settings, providers, **keywords):
                super().__init__(content, settings, providers=["CPUExecutionProvider"], **keywords)
                self.provider = providers[0][0]

            def get_providers(self):
                return [self.provider]

            def run(self, *request):
                fault = faults.get(self.provider.removesuffix("ExecutionProvider"), np.copy)
                return list(map(fault, super().run(*request)))

        listed = [f"{name}ExecutionProvider" for name in (*faults, "CPU")]
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
        monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
        return faults

    return install


def test_a_bundle_from_a_cpu_opens_on_an_accelerator_that_only_rounds_differently(tmp_path, predictor, install):
    assert predictor.model.device == "CPU"
    (made := Bundle.exact(predictor, Goal(0.1, 0.05))).save(tmp_path / "b")
    install(CUDA=lambda scores: scores * np.float32(1 + 1e-6))
    opened = Bundle.load(tmp_path / "b")
    assert (opened.predictor.model.device, opened.id) == ("CUDA", made.id)
    assert not np.array_equal(opened.predictor.model.scores(FRAMES), predictor.model.scores(FRAMES))
    cold = Predictor.of(load_model(tmp_path / "m.onnx", ModelOptions(input_divisor=255)), predictor.spec, FRAMES)
    assert (cold.model.device, cold.identity()) == ("CUDA", predictor.identity())


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda scores: scores * 1.01, "not the CPU's"),
        (lambda scores: scores + next(RUNS) % 2 * 1e-6, "from run to run"),
        (lambda scores: scores + (len(scores) == 1), "not the CPU's"),
        (lambda scores: scores * np.nan, "NaN"),
        (out_of_memory, "out of memory"),
    ],
)
def test_one_that_does_not_agree_gives_way_to_the_next(predictor, install, caplog, fault, cause):
    install(CUDA=fault, Dml=np.copy)
    predictor.accelerate()
    assert predictor.model.device == "Dml"
    assert "cannot use CUDA" in caplog.text
    assert cause in caplog.text


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_one_that_is_listed_and_does_not_load_leaves_the_cpu(predictor, monkeypatch, caplog, capsys):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["MIGraphXExecutionProvider"])
    predictor.accelerate()
    predictor.verify()
    assert predictor.model.device == "CPU"
    assert "cannot use MIGraphX" in caplog.text
    assert not capsys.readouterr().out


def test_the_cpu_takes_over_from_one_that_fails_later_but_not_for_a_bad_frame(predictor, install):
    faults = install(CUDA=np.copy)
    predictor.accelerate()
    with pytest.raises(onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument):
        predictor.model._session.run(np.zeros((1, 5), np.float32))
    assert predictor.model.device == "CUDA"
    faults["CUDA"] = out_of_memory
    assert np.allclose(predictor.model.scores(FRAMES), LOGITS, atol=1e-5)
    assert predictor.model.device == "CPU"


def test_an_int8_model_stays_on_the_cpu(tmp_path, install):
    install(CUDA=np.copy)
    session = OnnxSession(save_linear(tmp_path / "m.onnx").read_bytes(), "m", exact_int8=True)
    session.accelerate(lambda: True)
    assert session.device == "CPU"
