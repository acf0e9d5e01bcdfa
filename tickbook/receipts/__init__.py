"""Signed receipts and checkpoints, and their offline verification."""
