"""A daemon knows only its own runs. This also stops an agent that names another store, where no daemon would."""

import resource

from cowfs.errors import CowfsError

_RLIMIT_LOCKS = 10
_SMALLEST_TAG = 1 << 32


def refuse_inside_a_run(action: str) -> None:
    """Every run is tagged with a huge, but finite, limit on file locks; see `tag_self`."""
    limit = resource.getrlimit(_RLIMIT_LOCKS)[0]
    if limit != resource.RLIM_INFINITY and limit % (1 << 64) >= _SMALLEST_TAG:
        raise CowfsError(f"{action} is refused inside a run; leave it, or use another terminal")
