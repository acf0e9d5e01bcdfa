from tests.cli.conftest import cli, offline

__all__ = ["cli", "offline"]
