"""The one place that knows what earlier versions of the bundle's file held."""

from typing import Any

from edgepacb_server.bundle.certificate import ESTIMATE_ASSUMPTIONS

_DEFAULT_AUDIT_RATE = 0.01
_DEPENDENCE = "The proof needs independent frames"  # in version 1's warning, beside a bound that it claimed anyway


def migrate(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of a bundle of any version, as the current one has them."""
    if "classifier" not in fields:  # as versions 1 and 2 call the predictor
        return fields
    predictor, goal, certificate = fields.pop("classifier"), fields["goal"], fields["certificate"]
    predictor["task"] = predictor.pop("decision")
    goal.pop("byte_rungs", None)
    if goal["audit_rate"] == _DEFAULT_AUDIT_RATE:
        goal["audit_rate"] = None
    if certificate and not certificate["exact"] and any(_DEPENDENCE in each for each in certificate["warnings"]):
        certificate.update(estimate=True, bound=1.0, assumptions=ESTIMATE_ASSUMPTIONS, error_rate=None, paper=None)
    return fields | {"predictor": predictor}
