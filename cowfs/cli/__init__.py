"""The command line: one small module a command, imported on use."""
