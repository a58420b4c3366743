import pytest

from edgepacb.codecs import jit


@pytest.fixture(autouse=True)
def _kernels_have_one_signature(monkeypatch):
    """Kernels trust the types of their arguments. Here numba checks them, and would compile again for new ones."""

    def call(kernel, *arguments):
        result = kernel.checked(*arguments)
        assert len(kernel.checked.signatures) == 1
        return result

    monkeypatch.setattr(jit._CompiledKernel, "__call__", call)
