"""A program that tests start inside a mount, or outside, to make system calls there."""
