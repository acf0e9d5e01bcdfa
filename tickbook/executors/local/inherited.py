"""The part of the service's own environment that a script may see."""

import os
import pwd
import re

_INHERITED = re.compile(
    r"PATH|LANG|LANGUAGE|LC_\w+"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL|AWS)_CA_BUNDLE"
    r"|(?i:(http|https|all|no)_proxy)"
)


def inherited_environment() -> dict[str, str]:
    """It also names the user, as cron does."""
    inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    return inherited | dict.fromkeys(("LOGNAME", "USER"), _user_name())


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # A container may run as a number that has no account.
        return str(os.geteuid())
