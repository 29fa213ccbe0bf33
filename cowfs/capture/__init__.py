"""What each mutation must save first. Works on plain folders, with no mount."""
