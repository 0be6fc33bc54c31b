"""A network: its layout, its functions and its weights. It needs only NumPy."""
