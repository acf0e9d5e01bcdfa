"""`tickbook reset-database-password`: for an embedded database whose password file is lost."""

import secrets
import subprocess

from tickbook.admin.access import has_embedded_database
from tickbook.core.errors import Invalid, TickbookError
from tickbook.home import Home, write_private
from tickbook.stack import postgres, tools
from tickbook.stack.processes import Processes, environment_without
from tickbook.store.roles import password_statement


async def reset_database_password(home: Home) -> None:
    """If this is interrupted, running it again finishes the job."""
    if not has_embedded_database(home):
        raise Invalid(f"{home.path} holds no embedded database")
    folder, password = home.path / postgres.NAME, secrets.token_bytes(32)
    processes = Processes(home)
    async with processes.in_charge():
        write_private(folder / "password", password.hex())
        # An ordinary start first installs the server, and takes over the files of a copied home.
        async with postgres.embedded_postgres(processes) as server:
            await server.until_accepting(await server.launch())
        options = ["--single", "-D", str(folder / "data"), "--exit_on_error=on", postgres.DATABASE]
        setting = subprocess.run(
            [*postgres.without_root(), tools.program("postgres"), *options],
            input=password_statement(postgres.ROLE, password),
            env=environment_without("PG"),
            cwd=folder,
            capture_output=True,
            text=True,
            check=False,
        )
    if setting.returncode != 0:
        complaint = setting.stderr.replace(password.hex(), "***").strip()
        raise TickbookError(f"the password was not set: {complaint}")
