"""Layers, actors, critics and their optimiser, each with separate weights for every run of a pack."""
