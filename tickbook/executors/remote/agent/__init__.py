"""The program that each remote job runs. It claims a run, starts its script and reports on it.

It runs in users' images, so it needs only Linux and the standard library of Python 3.9.
"""
