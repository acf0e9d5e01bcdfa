"""Runs scripts on the worker's own machine."""
