"""The `tickbook` command. Each call imports only what it needs, so that it starts quickly."""


def main() -> None:
    from tickbook.cli.app import dispatch
    from tickbook.cli.exits import exit_after

    exit_after(dispatch)
