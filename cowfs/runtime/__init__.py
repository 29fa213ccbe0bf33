"""Process life, namespaces and the control socket."""
