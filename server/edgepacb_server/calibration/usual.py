"""The usual noise and margins of a bundle for packets, which a server compares each node's with."""

import numpy as np

from edgepacb.packets.packet import packet_sigma2
from edgepacb_server.bundle.certificate import UNUSUAL_SHARE, Usual
from edgepacb_server.calibration.fixed_sequence import Setting
from edgepacb_server.inference.subset import Subset

_FRAMES, _COSTLY_FRAMES = 500, 100


def usual_signs(chosen: Setting, tested: Subset) -> Usual:
    sample = tested[:: -(-len(tested) // (_COSTLY_FRAMES if tested.costly else _FRAMES))]
    trace = sample.trace(chosen.policy, chosen.stop)
    noise = [packet_sigma2(chosen.policy, sigma2) for sigma2 in trace.sigma2[:, 0].tolist()]
    signs = np.nan_to_num([noise, trace.margins[:, 0]])  # JSON has no infinity
    ends = np.quantile(signs, [UNUSUAL_SHARE, 1 - UNUSUAL_SHARE], axis=1, method="nearest")
    return Usual(*ends.T.ravel().tolist())
