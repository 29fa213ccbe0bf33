"""Piecing old contents together from the extents that successive changes saved."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

from cowfs.store.records import HOLE, Extent, Image

_NOT_SAVED = b"not saved"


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


def _destroyed(images: Iterable[Image], size: int) -> Iterator[Extent]:
    for image in images:
        if image.before is None:
            # A rollback rebuilt the file here, so no byte that was not saved by then lives on in it.
            yield Extent(0, size, _NOT_SAVED)
            return
        if image.unsaved:
            yield Extent(image.unsaved[0], image.unsaved[1] - image.unsaved[0], _NOT_SAVED)
        yield from image.extents


def old_contents(images: Iterable[Image], size: int) -> tuple[list[Extent], bool]:
    """What a file's changes saved of its first `size` bytes, and whether they destroyed any without saving it."""
    extents = overlay(_destroyed(images, size), size)
    saved = [extent for extent in extents if extent.block != _NOT_SAVED]
    return saved, len(saved) < len(extents)


def covers(extents: Sequence[Extent], size: int) -> bool:
    return sum(extent.length for extent in extents) == size
