"""A copy of the store off the machine, and files written out of history. Runs in the command, never the daemon."""
