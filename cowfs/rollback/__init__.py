"""Taking changes back: plan, apply, verify."""
