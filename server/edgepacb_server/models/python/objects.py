"""Models that are Python objects: finding them by name, and calling plain functions."""

import contextlib
import importlib
import re
import sys
import threading
from functools import reduce
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from edgepacb_server.errors import ModelError
from edgepacb_server.models.adapter import Adapter, describe, size_of
from edgepacb_server.models.detectors.returns import by_frame, named_outputs
from edgepacb_server.models.inputs.preprocessing import Preprocessor
from edgepacb_server.models.inputs.signature import TensorInfo
from edgepacb_server.models.options import HEAD_OPTIONS, ModelOptions
from edgepacb_server.models.traits import Traits

REFERENCE = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


def import_object(reference: str, what: str = "model") -> object:
    """The object that `package.module:name` names. The current directory is searched first, as by `python -m`."""
    module_name, _, name = reference.partition(":")
    if not {"", str(Path.cwd())} & set(sys.path):
        sys.path.insert(0, str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        with contextlib.redirect_stdout(sys.stderr):  # standard output may be carrying JSON
            module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        absent = isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}.")
        mend = "run in the folder that holds it, or install it, or set PYTHONPATH" if absent else "mend that module"
        raise ModelError(f"cannot import the {what} {reference} ({describe(error)}); {mend}") from error
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        origin = getattr(module, "__file__", None) or module_name
        raise ModelError(f"cannot find the {what} {reference}: {origin} defines no {name}; check the name") from None


class PythonModel(Adapter):
    """An object in this process. A bundle holds only its `reference`, where it has one."""

    def __init__(self, target: Any, reference: str | None, options: ModelOptions, traits: Traits) -> None:
        self._reference = reference or reference_to(target)
        super().__init__(self._reference or getattr(target, "__name__", type(target).__name__), options, traits)
        self._target = target
        self._lock = threading.Lock()  # the user's code need not be safe for threads

    def pack(self) -> dict[str, Any]:
        if self._reference is None:
            raise ModelError(
                f"{self.name} cannot be saved, because a bundle holds no pickle and a server could not import it. "
                "Put it in a module (not the main script) and give it as 'module:name', or export it to ONNX"
            )
        return {"type": "python", "reference": self._reference} | self._packed_settings()


class CallableModel(PythonModel):
    """A function from a batch of frames, in their own shape and type, to a row of scores or some boxes for each."""

    def __init__(self, function: Any, reference: str | None, options: ModelOptions, traits: Traits) -> None:
        options.allow_only(("shape", "dtype", "model_batch", *HEAD_OPTIONS), "a function, which prepares its own input")
        super().__init__(function, reference, options, traits)
        self._preprocessor = Preprocessor(None, None, options, unit_range=False)
        self._may_detect = not (traits.head or traits.values)

    def _run(self, tensor: NDArray[Any]) -> object:
        answer = self._call(tensor)
        if not (self._may_detect or self.traits.head):
            return answer
        outputs = named_outputs(answer) or ({"output": answer} if self.options.head else {})
        if self._may_detect:
            described = {name: _described(output) for name, output in outputs.items()}
            self._recognise(described, outputs, size_of(tensor.shape[1:]))
        if not self.traits.head:
            return answer
        return {name: by_frame(outputs[name]) for name in self.traits.head.outputs if name in outputs}

    def _call(self, tensor: NDArray[Any]) -> Any:
        with self._lock:
            try:
                return self._target(tensor)
            except TypeError as error:
                if not hasattr(self._target, "forward"):
                    raise
                raise ModelError(
                    f"{self.name} seems to be a PyTorch module, and frames come as a numpy array; "
                    "wrap it in a function that makes the tensor, or export it with torch.onnx.export"
                ) from error


def _described(output: Any) -> TensorInfo:
    """By its first frame's entry, unless that is empty and so may lack an axis."""
    try:
        first = by_frame(output[:1])[0]
    except (TypeError, ValueError, LookupError):
        return TensorInfo("object", None)
    return TensorInfo(first.dtype.name, (None, *first.shape) if first.size else None)


def reference_to(target: object) -> str | None:
    """The name under which another process can import `target`."""
    module, name = getattr(target, "__module__", None), getattr(target, "__qualname__", "")
    if module is None or module == "__main__":
        return None
    found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))
    return f"{module}:{name}" if found is target else None
