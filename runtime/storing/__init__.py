"""A context's state as rows of bytes, and back."""
