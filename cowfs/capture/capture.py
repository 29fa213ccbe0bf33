"""Every recorded mutation, in one place."""

from cowfs.capture.creation import Creation
from cowfs.capture.edits import Edits
from cowfs.capture.recorder import Recorder
from cowfs.capture.removal import Removal
from cowfs.store.store import Store


class Capture:
    """Hold `store.gate` around each call."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.recorder = Recorder(store)
        self.edits = Edits(self.recorder)
        self.creation = Creation(self.recorder)
        self.removal = Removal(self.recorder, self.creation.newborn)
