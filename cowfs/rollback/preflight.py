"""What to find out about a plan before anything is changed."""

from cowfs.capture.tree import Node
from cowfs.rollback.disk import Disk
from cowfs.rollback.plan import Plan
from cowfs.store.blocks import Blocks, DamagedBlockError
from cowfs.store.records import HOLE


def find_damage(plan: Plan, blocks: Blocks) -> dict[int, str]:
    """The files whose saved blocks are missing or damaged, with the reason."""
    damaged = {}
    sound = {HOLE}
    for file, target in plan.targets.items():
        try:
            for extent in target.extents:
                if extent.block not in sound:
                    blocks.get(extent.block)
                    sound.add(extent.block)
        except DamagedBlockError as error:
            damaged[file] = f"cannot be restored: {error}"
    return damaged


def bytes_to_save(plan: Plan, disk: Disk) -> int:
    """At most what a plan overwrites or cuts off, before compression."""
    total = 0
    for file, target in plan.targets.items():
        sighting = None if target.is_folder or file in plan.rebuilds else disk.sighting(file)
        if sighting:
            size = sighting.stat.size
            overwritten = sum(
                min(extent.end, size) - extent.offset for extent in target.extents if extent.offset < size
            )
            total += min(overwritten + max(0, size - target.stat.size), sighting.disk_bytes)
    return total


def bytes_to_write(plan: Plan, disk: Disk, *, frees_removed: bool) -> dict[int, tuple[Node, int]]:
    """By device: a folder on it, and about how much more of it the restored files take."""
    growth: dict[int, tuple[Node, int]] = {}
    homes = {edit.want: edit.folder for edit in plan.edits}

    def add(file: int, size: int) -> None:
        while (node := disk.node(file)) is None and file in homes:
            file = homes[file]
        if node:
            growth[node.key[0]] = node.tree.root, growth.get(node.key[0], (node, 0))[1] + size

    for file, target in plan.targets.items():
        if target.extents:
            sighting = None if file in plan.rebuilds else disk.sighting(file)
            end = sighting.stat.size if sighting else 0
            add(file, sum(max(0, part.end - max(part.offset, end)) for part in target.extents if part.block != HOLE))
    for edit in plan.edits if frees_removed else ():
        if edit.current not in homes and (sighting := disk.sighting(edit.current)) and sighting.stat.nlink == 1:
            add(edit.folder, -sighting.disk_bytes)
    return growth
