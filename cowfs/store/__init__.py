"""The block store and the journal. Knows nothing of FUSE."""
