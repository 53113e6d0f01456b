"""The built-in algorithms. Each is a subclass of `Agent`, as a user's own is."""
