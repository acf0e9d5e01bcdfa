"""Executes runs on one machine."""
