"""Tells people what happened to their schedules."""
