"""The code that the jobs share."""
