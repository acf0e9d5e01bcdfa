"""The statement for a server that cannot be signed in to, and so is run in single-user mode."""


def password_statement(role: str, password: bytes) -> str:
    """The password is set in hex, which needs no quoting. Being random, it is not stretched."""
    return f"SET scram_iterations = 1; ALTER ROLE {role} PASSWORD '{password.hex()}';\n"
