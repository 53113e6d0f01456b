"""What a sweep asks for: its file, its overrides, and the grid of runs that they make."""
