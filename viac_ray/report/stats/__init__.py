"""Intervals, and aggregates across tasks."""
