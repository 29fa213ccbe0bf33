"""`cowfs unmount`"""

import argparse
import os

from cowfs.cli.output import print_json, say
from cowfs.errors import EXIT_DONE
from cowfs.paths import to_text
from cowfs.runtime.address import find_store
from cowfs.runtime.client import ask_daemon
from cowfs.runtime.launch import wait_for_exit
from cowfs.runtime.mounter import own_mount_points, remove_own_mounts


def main(options: argparse.Namespace) -> int:
    store = find_store(options.store)
    was_here = own_mount_points(store)
    reply = ask_daemon(store, {"op": "unmount", "force": options.force})
    if reply:
        wait_for_exit(reply["keeper"])
    # Left only if the keeper was killed too.
    remove_own_mounts(store, by_syscall=os.geteuid() == 0)
    folders = (reply and reply["unmounted"]) or sorted(set(map(to_text, was_here)))
    if options.json:
        print_json({"unmounted": folders})
    elif folders:
        say(f"Unmounted {', '.join(folders)}. The history stays, and rollback still works.")
        if was_here:
            say("A shell that is in one of these folders must `cd` to it again.")
    else:
        say("Unmounted." if reply else "Nothing is mounted.")
    return EXIT_DONE
