"""Counts and credits, as the command line and the console write them."""

MICROS_PER_CREDIT = 10**6


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def credits(micros: float) -> str:
    """Exact: a credit is a million micros."""
    whole, fraction = divmod(abs(round(micros)), MICROS_PER_CREDIT)
    return f"{'-' if micros < 0 else ''}{whole:,}.{f'{fraction:06}'.rstrip('0'):0<2}"
