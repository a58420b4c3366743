"""Every kind of model behind one interface. docs/models.md says what each kind takes."""

from edgepacb_server.models.base import Model
from edgepacb_server.models.loading import load_model, unpack_model
from edgepacb_server.models.options import ModelOptions

__all__ = ["Model", "ModelOptions", "load_model", "unpack_model"]
