"""What to find out about a plan before anything is changed."""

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
