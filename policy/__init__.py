"""The home of command-level backup for state that is not files. It exports nothing yet."""
