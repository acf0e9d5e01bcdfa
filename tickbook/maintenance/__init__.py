"""The chores that every worker does beside its runs, one to a file."""
