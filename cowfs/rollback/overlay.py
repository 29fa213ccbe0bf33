"""Piecing old contents together from the extents that successive changes saved."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

from cowfs.store.records import HOLE, Extent


def _part(extent: Extent, start: int, end: int) -> Extent:
    if (start, end) == (extent.offset, extent.end):
        return extent
    skip = 0 if extent.block == HOLE else extent.skip + start - extent.offset
    return Extent(start, end - start, extent.block, skip)


def overlay(extents: Iterable[Extent], size: int) -> list[Extent]:
    """From extents saved oldest first, the sorted and disjoint ones of a file that had `size` bytes before them.

    The oldest wins. A byte that none of them holds was never destroyed, so the file still has it.
    """
    kept: list[Extent] = []
    ends: list[int] = []
    for extent in extents:
        start, end = extent.offset, min(extent.end, size)
        index = bisect_right(ends, start)
        while start < end:
            gap_end = min(kept[index].offset, end) if index < len(kept) else end
            if start < gap_end:
                kept.insert(index, _part(extent, start, gap_end))
                ends.insert(index, gap_end)
            start = ends[index]
            index += 1
    return kept


def covers(extents: Sequence[Extent], size: int) -> bool:
    return sum(extent.length for extent in extents) == size
