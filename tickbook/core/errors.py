"""Errors that a user caused and can mend. Every interface shows them without a traceback."""


class TickbookError(Exception):
    """`code` is stable, for programs; `field` is the input at fault, as a dotted path."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None, field: str | None = None) -> None:
        super().__init__(f"{field}: {message}" if field else message)
        self.message = message
        self.code = code or self.code
        self.field = field

    def within(self, context: str) -> "TickbookError":
        """The same error, saying which of several things it is about."""
        return type(self)(f"{self.message} (in {context})", code=self.code, field=self.field)


class Invalid(TickbookError):
    code = "invalid"


class TooLarge(TickbookError):
    code = "too_large"


class NotFound(TickbookError):
    code = "not_found"


class Conflict(TickbookError):
    code = "conflict"


class PreconditionFailed(TickbookError):
    code = "precondition_failed"


class Unauthenticated(TickbookError):
    code = "unauthenticated"


class Forbidden(TickbookError):
    code = "forbidden"
