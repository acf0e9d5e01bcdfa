"""Temporal workflows: timers, signals and rollover. The rules are in `tickbook.core`."""
