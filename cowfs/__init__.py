"""The file layer: records what each change destroys, and takes changes back."""
