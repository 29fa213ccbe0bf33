"""What the user of a root daemon may see and take back: no more than they could without it."""

import os

from cowfs.capture.contents import read_xattrs
from cowfs.capture.tree import Node
from cowfs.errors import CowfsError
from cowfs.paths import ancestors, to_text
from cowfs.rollback.disk import Disk
from cowfs.rollback.plan import Plan
from cowfs.service.context import Caller
from cowfs.store.records import Step
from cowfs.store.store import Store

_ACL = b"system.posix_acl_access"


def may_see(store: Store, step: Step, caller: Caller) -> bool:
    if caller.privileged or step.uid == caller.uid:
        return True
    run = store.runs.get(step.run)
    return run is not None and run.uid == caller.uid


def _allows(status: os.stat_result, caller: Caller, wanted: int) -> bool:
    """An owner could grant themselves anything."""
    bits = status.st_mode >> 3 if status.st_gid in caller.groups else status.st_mode
    return status.st_uid == caller.uid or bits & wanted == wanted


def _refusal(path: bytes) -> CowfsError:
    return CowfsError(f"you may no longer change {to_text(path)}; run this with sudo")


class AccessCheck:
    """Errs towards sudo: it does not weigh the ACLs of other people's files."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._passable: set[Node] = set()

    def check_plan(self, plan: Plan, disk: Disk) -> None:
        for file in {edit.folder for edit in plan.edits} | plan.targets.keys():
            if node := disk.node(file):
                self._check(node, os.W_OK)
                self._check_way_to(node)

    def _check(self, node: Node, wanted: int) -> None:
        fd, status = node.tree.open(node)
        try:
            has_acl = status.st_uid != self._caller.uid and _ACL in read_xattrs(fd)
        finally:
            os.close(fd)
        if has_acl or not _allows(status, self._caller, wanted):
            raise _refusal(node.path)

    def _check_way_to(self, node: Node) -> None:
        while node not in self._passable:
            self._passable.add(node)
            if node.is_folder:
                self._check(node, os.X_OK)
            if node.parent is None:
                return self._check_above(node)
            node = node.parent

    def _check_above(self, top: Node) -> None:
        # By descriptor, since a path could lead through our own mount.
        for depth, folder in enumerate(ancestors(top.path), 1):
            if not _allows(os.stat(b"../" * depth, dir_fd=top.fd), self._caller, os.X_OK):
                raise _refusal(folder)
