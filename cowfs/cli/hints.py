"""Commands to print for the user to type next."""

import argparse
import os
import shlex

from cowfs.runtime.address import chosen_store, is_child_of_sudo


def next_command(options: argparse.Namespace, rest: str) -> str:
    """Names the store if the user did, or if sudo may have been all that set COWFS_STORE."""
    is_named = options.store or (os.environ.get("COWFS_STORE") and is_child_of_sudo())
    store = f" --store {shlex.quote(chosen_store(options.store) or '')}" if is_named else ""
    return f"cowfs{store} {rest}"
