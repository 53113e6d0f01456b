"""Trained policies, outside training: load, evaluate and film them. Needs no Ray."""
