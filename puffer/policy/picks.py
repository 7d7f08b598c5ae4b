"""Which choices are scored row by row of a set, or cell by cell of a grid."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from puffer.envs.vector.interface import CHOICE, Interface

EMPTY_LOGIT = -1e8  # as PUF_EMPTY_LOGIT
MOST_EACH, MOST_OTHERS = 8, 4  # of a pick that is found from the sizes


class Pointer(NamedTuple):
    """Gives `each` of the actor's logits for every row of a part. The j-th is the product of the
    row's features with the j-th query, which a linear layer makes from the trunk's last features.

    A declared pointer's logits stand alone. Any other's are added to ordinary ones.
    """

    name: str
    part: int
    rows: int
    each: int
    first: int  # among the network's outputs
    is_declared: bool = False
    by_query: bool = False  # its logits lie as [each, rows], and not as [rows, each]

    @property
    def dim(self) -> int:
        return int(self.name.partition(".")[0])

    @property
    def outputs(self) -> range:
        return range(self.first, self.first + self.rows * self.each)

    @property
    def strides(self) -> tuple[int, int]:
        """Of a row and of a query, among its logits."""
        return (1, self.rows) if self.by_query else (self.each, 1)


@dataclass(frozen=True)
class Found:
    """The sizes from which a choice's pointers to a part were found, where those have since
    changed. The pointers stay as they were."""

    dim: int
    part: int
    size: int
    rows: int


def readings(size: int, rows: int) -> list[tuple[int, int, bool]]:
    """The ways in which a choice may be among so many rows: a Pointer's `each`, its first entry,
    and `by_query`. A size does not tell the order, nor whether a pass comes first or last."""
    each, others = divmod(size, rows)
    if not (1 <= each <= min(MOST_EACH, rows - 1) and others <= min(MOST_OTHERS, rows // 4)):
        return []
    return [*itertools.product([each], sorted({0, others}), sorted({False, each > 1}))]


def pointers_of(
    env: Interface, rows: Mapping[int, int], finds: bool, earlier: Sequence[Found]
) -> Iterator[Pointer]:
    """`rows` counts those of each part that has features for them. The declared come first."""
    starts = itertools.accumulate(env.choice_sizes, initial=0)
    firsts = dict(zip(env.dims_of(CHOICE), starts, strict=False))
    names = [part.name for part in env.obs_parts]
    for x in sorted(env.picks, key=lambda pick: pick.dim):
        yield Pointer(f"{x.dim}.0", names.index(x.part), x.rows, x.each, firsts.pop(x.dim), True)
    kept = {(x.dim, x.part): (x.size, x.rows) for x in earlier}
    for dim, first in firsts.items() if finds else ():
        size = env.action_sizes[dim]
        sizes = {part: kept.get((dim, part), (size, count)) for part, count in rows.items()}
        found = ((part, *x) for part in rows for x in readings(*sizes[part]))
        for index, (part, each, start, by_query) in enumerate(found):
            yield Pointer(
                f"{dim}.{index}", part, sizes[part][1], each, first + start, False, by_query
            )
