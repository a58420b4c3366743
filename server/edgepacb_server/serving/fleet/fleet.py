"""All that a server knows of its one-way nodes."""

from edgepacb_server.serving.fleet.counting import FrameCounters
from edgepacb_server.serving.fleet.kept import KeptPackets
from edgepacb_server.serving.fleet.policies import ServedPolicies
from edgepacb_server.serving.fleet.signs import DriftSigns
from edgepacb_server.serving.pipeline import Pipeline
from edgepacb_server.serving.state import State


class Fleet:
    """The nodes' policies, unanswered packets, frame counters and signs of drift."""

    def __init__(self, state: State, pipeline: Pipeline) -> None:
        self.policies = ServedPolicies(state.folder / "policies", pipeline)
        self.kept, self.counters, self.signs = KeptPackets(state), FrameCounters(state, pipeline.outputs), DriftSigns()
        self.mend = f"They are answered once their own bundle is served with --state {state.folder}"

    @property
    def warnings(self) -> list[str]:
        """Any thread may ask. Kept packets may be junk, so those from before the start raise none."""
        kept = [f"Kept with no answer: {self.kept.count:,} of the packets. {self.mend}."]
        return kept * bool(self.kept.growing and self.kept.count) + list(self.signs.warnings.values())

    def save(self) -> None:
        """Call it before the broker hears that their messages were taken. Raises StorageError."""
        self.kept.save()
        self.counters.save()
