"""Calibration by groups: the frames within a group may depend on each other, so long as the groups do not.

One frame is picked at random from each. The picks are then independent, and each flips with the mean group's rate, so
they are split and tested like any other sample. The rest of a group may tune only if its pick is not tested.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Self, TypeAlias

import numpy as np

from edgepacb.errors import InputError, UsageError
from edgepacb.policy import Policy
from edgepacb.sources import Item, Source
from edgepacb_server.arrays import Ints
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.inference.replay import Trace
from edgepacb_server.inference.subset import Subset
from edgepacb_server.progress import progress_bar

Group: TypeAlias = str | float | Iterable[Hashable]

_SEED = 1  # not the split's
_OTHERWISE = "use another kind of --group, or in Python give group= an id for each frame"


class Grouping:
    """The rule of `--group`, which says what group each frame of a source is in."""

    def __init__(self, group: Group, source: Source) -> None:
        self._title = source.title
        self._rule: str | float | list[Hashable]
        if isinstance(group, str) and group in ("folder", "file"):
            self._rule = group
        elif isinstance(group, Real) and not isinstance(group, bool) and 0 < float(group) < math.inf:
            self._rule = float(group)
        elif isinstance(group, Iterable) and not isinstance(group, str | bytes | Mapping | Set):
            # As plain values, since equal tensors are distinct keys.
            self._rule = ids = [each.tolist() if hasattr(each, "tolist") else each for each in group]
            if not all(isinstance(each, Hashable) and each == each for each in ids):
                raise InputError("a group's id is missing (NaN) or a list; give each frame a number or a string")
            if source.count is not None and not (source.options.limit or source.options.classes):
                self._require_one_each(len(ids) == source.count)
        else:
            raise UsageError(f"--group is {group!r}; give folder, file, or a number of seconds above 0")

    def __call__(self, item: Item) -> Hashable:
        match self._rule:
            case list(ids):
                self._require_one_each(item.index < len(ids))
                return ids[item.index]
            case float(seconds):
                if item.captured_at is None:
                    raise UsageError(f"--group {seconds:g} goes by time and {self._title} has no times; {_OTHERWISE}")
                return item.captured_at // seconds
            case rule:
                if item.name is None:
                    raise UsageError(f"--group {rule} needs a folder of files, unlike {self._title}; {_OTHERWISE}")
                return item.name if rule == "file" else item.name.rpartition("/")[0]

    @property
    def by_time(self) -> bool:
        return isinstance(self._rule, float)

    def without_its_label(self, item: Item) -> Item:
        """A subfolder that is a group is no class, even if its name is a number."""
        return item._replace(label=None) if self._rule == "folder" and str(item.name).count("/") == 1 else item

    def _require_one_each(self, holds: bool) -> None:
        if not holds:
            raise InputError(f"the groups' ids are not as many as the frames of {self._title}; give one for each")


@dataclass(frozen=True)
class Picks(Subset):
    """One frame from each of some groups. Under a video policy, each is sent after those before it in its group."""

    source: Subset = field(kw_only=True)  # every frame
    rows_of: list[Ints] = field(kw_only=True)  # each group's, in order

    @classmethod
    def of(cls, whole: Subset) -> Self:
        """From all the frames, whose groups are numbered from 0. No frame's content has a say."""
        assert whole.groups is not None
        rows_of = np.split(np.argsort(whole.groups, kind="stable"), np.cumsum(np.bincount(whole.groups))[:-1])
        random = np.random.default_rng(_SEED)
        picked = whole[np.array([random.choice(rows) for rows in rows_of])]
        return cls(**vars(picked), source=whole, rows_of=rows_of)

    def with_their_groups(self, most: int, *, in_order: bool) -> Subset:
        """About `most` frames of these groups at most, in equal shares: the first of each, or a random choice."""
        share, random = math.ceil(most / max(len(self), 1)), np.random.default_rng(_SEED)
        taken = [(rows if in_order else random.permutation(rows))[:share] for rows in self._rows()]
        rows = np.concatenate([np.empty(0, np.int64), *taken])
        return self.source[rows if in_order else random.permutation(rows)]

    def traces(self, policy: Policy, stop: StopRule, title: str | None = None) -> Iterator[tuple[Self, Trace]]:
        if not policy.video:
            yield from super().traces(policy, stop, title)
            return
        with progress_bar(title if self.progress else None, len(self)) as advance:
            for at, rows in enumerate(self._rows()):
                trace = self.source[rows[rows <= self.positions[at]]].trace(policy, stop)
                yield self[at : at + 1], Trace(*(getattr(trace, each.name)[-1:] for each in fields(trace)))
                advance(1)

    def _rows(self) -> list[Ints]:
        assert self.groups is not None
        return [self.rows_of[group] for group in self.groups[self.positions]]
