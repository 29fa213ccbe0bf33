"""From a mark, a time or a change's number to a place in the journal."""

from typing import NamedTuple

from cowfs.errors import CowfsError, UsageError
from cowfs.service.context import Message
from cowfs.store.store import Store


class Moment(NamedTuple):
    seq: int
    """The last change made by then."""
    time_ns: int
    label: str


def check_not_collected(store: Store, after_seq: int, what: str) -> None:
    if after_seq < store.journal.horizon.seq:
        raise CowfsError(
            f"that moment{f' ({what})' if what else ''} was already collected; the oldest moment left is "
            f"--to change:{store.journal.horizon.seq}, and `cowfs config set keep` keeps more"
        )


def resolve_moment(store: Store, request: Message, *, may_be_collected: bool = False) -> Moment | None:
    """None if the request names no moment."""
    if request.get("mark") is not None:
        moment = _at_mark(store, request["mark"])
    elif request.get("time_ns") is not None:
        moment = Moment(_seq_at(store, request["time_ns"], request["relative"]), request["time_ns"], "")
    elif request.get("seq") is not None:
        moment = _after_change(store, request["seq"])
    else:
        return None
    if not may_be_collected:
        check_not_collected(store, moment.seq, moment.label)
    return moment


def _at_mark(store: Store, name: str) -> Moment:
    mark = next((mark for mark in store.marks.values() if mark.name == name), None)
    if mark is None:
        raise UsageError(
            f"cannot read '{name}' as a time, and no mark has that name; "
            "try 14:05, '10 minutes ago', 2026-01-31T14:05, or a mark from `cowfs log`"
        )
    return Moment(mark.seq, mark.time_ns, f"mark {name}")


def _seq_at(store: Store, time_ns: int, relative: bool) -> int:
    horizon, readings = store.journal.horizon, store.journal.seqs_at(time_ns)
    if len(readings) > 1 and not relative:
        choices = " or ".join(f"--to change:{seq}" for seq in readings)
        raise CowfsError(f"the clock was set back, so that time came more than once; choose {choices}")
    return 0 if readings[-1] == horizon.seq and time_ns < horizon.time_ns else readings[-1]


def _after_change(store: Store, seq: int) -> Moment:
    horizon, label = store.journal.horizon, f"after change {seq}"
    if horizon.seq and seq <= horizon.seq:
        return Moment(seq, horizon.time_ns, label)
    change = store.journal.changes.get(max(seq, 1))
    if change is None:
        raise CowfsError(f"there is no change {seq}; `cowfs show STEP` lists them")
    return Moment(seq, change.time_ns, label)
