"""NumPy's everyday operations. Each reads its arguments, and brings them to the one form that its kernel takes."""
