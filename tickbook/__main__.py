"""`python -m tickbook` is the `tickbook` command."""

from tickbook.cli import main

main()
