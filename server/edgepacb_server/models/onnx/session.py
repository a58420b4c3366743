"""A model in onnxruntime: on the CPU, and on an accelerator if one proves to give the same scores."""

import logging
import os
import threading
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from edgepacb_server.errors import ModelError
from edgepacb_server.models.adapter import describe
from edgepacb_server.models.inputs.signature import Inputs, TensorInfo
from edgepacb_server.models.options import INPUT_TYPES

logger = logging.getLogger(__name__)

# onnxruntime's providers, best first, each set to full precision. TensorRT would compile for every size of batch.
ACCELERATORS: dict[str, dict[str, str]] = {
    "CUDA": {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"},  # the usual search times them, so it varies
    "MIGraphX": {},
    "ROCM": {},
    "Dml": {},
    "OpenVINO": {"device_type": "GPU", "precision": "FP32"},
    "CoreML": {"ModelFormat": "MLProgram", "MLComputeUnits": "CPUAndGPU"},
}

_TYPES = {f"tensor({name})": name for name in (*INPUT_TYPES, "bool")}
_TYPES |= {"tensor(float)": "float32", "tensor(double)": "float64"}
_FATAL_ONLY = 4  # onnxruntime would log each error that it also raises
_PROVIDER = "ExecutionProvider"


class OnnxSession:
    """An onnxruntime session, with the model that it runs. `content` is the whole model, weights included."""

    def __init__(self, content: bytes, name: str, *, exact_int8: bool) -> None:
        self.content, self.name, self._exact_int8 = content, name, exact_int8
        try:
            self.runtime = self._start("CPU", None)
        except Exception as error:
            raise ModelError(f"onnxruntime cannot load {name} ({describe(error)}); export it again") from error
        self.inputs = Inputs.of(name, _declared(self.runtime.get_inputs()))
        self.outputs = _declared(self.runtime.get_outputs())
        self._accelerated: tuple[str, Any] | None = None
        self._lock = threading.Lock()  # not every provider may be run by two threads

    @property
    def device(self) -> str:
        return accelerated[0] if (accelerated := self._accelerated) else "CPU"

    def accelerate(self, agrees: Callable[[], bool]) -> None:
        """An int8 model stays on the CPU, since only there are its products known to be exact."""
        import onnxruntime

        listed = () if self._exact_int8 else onnxruntime.get_available_providers()
        for device in (each for each in ACCELERATORS if each + _PROVIDER in listed):
            try:
                runtime = self._start(device, ACCELERATORS[device])
                if device + _PROVIDER not in runtime.get_providers():  # onnxruntime just leaves such a one out
                    raise ModelError("its driver or its libraries did not load")
                self._accelerated = device, runtime
                if not agrees():
                    raise ModelError("its scores are not the CPU's, or differ from run to run")
            except Exception as error:
                self._give_up(device, error)
            if self._accelerated:
                return

    def run(self, tensor: NDArray[Any], outputs: list[str] | None = None) -> dict[str, Any]:
        """Those outputs, or all of them, by their names."""
        outputs = outputs or list(self.outputs)
        return dict(zip(outputs, self._arrays(outputs, self.inputs.filled(tensor)), strict=True))

    def _arrays(self, *request: object) -> Any:
        if (accelerated := self._accelerated) is None:
            return self.runtime.run(*request)
        try:
            with self._lock:
                return accelerated[1].run(*request)
        except Exception as error:
            arrays = self.runtime.run(*request)  # if this fails too, the frame is at fault
            self._give_up(accelerated[0], error)
            return arrays

    def _give_up(self, device: str, error: Exception) -> None:
        self._accelerated = None
        cause = error if isinstance(error, ModelError) else describe(error)
        logger.warning("%s cannot use %s (%s), and runs without it", self.name, device, cause)

    def _start(self, device: str, options: dict[str, str] | None) -> Any:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read once, as onnxruntime starts
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = _FATAL_ONLY
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        settings.add_session_config_entry("session.inter_op.allow_spinning", "0")
        if self._exact_int8:  # else x86 processors without VNNI give other scores
            settings.add_session_config_entry("session.x64quantprecision", "1")
        if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
            settings.intra_op_num_threads = int(threads)
        settings.use_deterministic_compute = options is not None
        settings.enable_mem_pattern = device != "Dml"  # which refuses it
        providers = [(device + _PROVIDER, options or {})]
        return onnxruntime.InferenceSession(self.content, settings, providers=providers, enable_fallback=False)


def _declared(tensors: Any) -> dict[str, TensorInfo]:
    return {each.name: TensorInfo.declared(_TYPES.get(each.type, each.type), each.shape) for each in tensors}
