"""Temporal activities: all that a workflow does to the world."""
