"""The sandbox that scripts and installs run in.

`policy` decides in the worker what a process may reach. `enforce` applies that in the keeper,
which does not import `policy` so that it stays small.
"""
