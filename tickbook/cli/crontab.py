"""Turns a crontab into schedules, each with a shell script that does what cron would do."""

import hashlib
import json
import pwd
import re
import shutil
from collections.abc import Iterator
from itertools import chain, count, dropwhile
from shlex import quote

from tickbook.core.errors import Invalid, TooLarge
from tickbook.core.limits import KIB, size_in_words
from tickbook.core.quoting import brief
from tickbook.core.timing.ticks import parse_timing
from tickbook.core.timing.zones import zone
from tickbook.core.values import Value

CRONTAB_BYTES = 256 * KIB
CRONTAB_LINES = 5000
AS_UNDER_CRON = {"windows": "whole", "clock_change": "once", "timeout_seconds": 366 * 86400}
"""The fields of each imported schedule. Cron has no timeout, and this is the longest there is."""

_CRON_PATH = "/usr/bin:/bin:/usr/local/bin:/usr/sbin:/sbin:/usr/local/sbin"
_ONLY_FOR_CRON = {"MAILFROM", "RANDOM_DELAY", "CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING"}
_VARIABLE = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)\s*=\s*(.*)")
_SECRET_NAME = re.compile(
    r"PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|WEBHOOK|(?:^|_|API)KEY(?:_ID)?$|_PWD$|PASS$|DSN$",
    re.IGNORECASE,
)
_PASSWORD_IN_TEXT = re.compile(r"://[^/\s:@]*:[^/\s@$]+@|password=[^\s$]", re.IGNORECASE)
_PROGRAM = r"(?:^|[\s;&|(`/])(?:{})(?=\s|$)"
_REMARKS = {
    _PROGRAM.format("sudo|su|doas|runuser"): (
        "the sandbox lets no program gain privileges, so sudo and su fail; run the job without"
    ),
    _PROGRAM.format("pgrep|pkill|pidof|killall"): (
        "a run cannot rely on finding or signalling other processes; skip_if_running, the "
        "default, already keeps its runs apart"
    ),
    _PROGRAM.format("ssh|scp|sftp|rsync"): (
        "the sandbox hides ~/.ssh; if the job needs it, list it in its runtime's `readable`"
    ),
    r"\bdate\s[^|;)`]*(?:-d|--date|-v)": (
        "a date that comes from the clock is wrong in a rerun; read WBC_WINDOW_START instead"
    ),
    r">>?\s*(?!/dev/)[^\s&>]": (
        "output that goes to a file is not in the run's log or its notices, and the sandbox may "
        "refuse the file; remove the redirect, or list the folder in its runtime's `writable`"
    ),
}
_USER_COLUMN = re.compile(r"([a-z_][a-z0-9_-]*)\s+(?:/|cd\s|test\s|\[\s)")
_COMMON_USERS = {"www-data", "nobody", "postgres", "mysql", "ubuntu", "ec2-user", "deploy", "app"}
_ASSIGNMENT = re.compile(r"""(\w+)=('[^']*'|"[^"$`\\]*"|[^\s'"$`\\;&|<>()]+)\s+(?![;&|])""")
_SCRIPT_NAME = re.compile(r"(?<![\w-])([\w-]+)\.(?:sh|bash|py|rb|pl|php|js|jar|R)\b")
_WRAPPERS = {"env", "exec", "flock", "ionice", "nice", "nohup", "sudo", "time", "timeout"}
_KEYWORDS = {"then", "else", "fi", "do", "done", "!"}
_PREPARATIONS = {
    *("cd", "test", "[", "[[", ".", "source", "sleep", "export", "command"),
    *("if", "elif", "for", "while", "until"),
}


class ImportedSchedule(Value):
    line: int
    name: str
    cron: str
    timezone: str
    notify: list[str]
    script: str
    secrets: dict[str, str]
    """The variables that go to an identity's `env`, because members can read a script."""


class Problem(Value):
    line: int
    message: str
    skipped: bool
    """Whether the line was left out. If not, it was carried over with a difference."""

    def __str__(self) -> str:
        return f"line {self.line}: {'not imported: ' if self.skipped else ''}{self.message}"


class Imported(Value):
    schedules: list[ImportedSchedule]
    problems: list[Problem]

    def identities(self) -> dict[str, dict[str, str]]:
        """An identity's name and env for each set of secrets. It is named after its first job."""
        found: dict[str, dict[str, str]] = {}
        for job in self.schedules:
            if job.secrets and job.secrets not in found.values():
                found[f"cron-{job.name}"] = job.secrets
        return found


def read_crontab(data: bytes, *, timezone: str, system: bool = False) -> Imported:
    """Read a crontab. `timezone` is its machine's, and a `system` one has a column of users."""
    if len(data) > CRONTAB_BYTES or len(data.splitlines()) > CRONTAB_LINES:
        limit = f"{size_in_words(CRONTAB_BYTES)} or {CRONTAB_LINES} lines"
        raise TooLarge(f"the crontab is larger than the limit of {limit}")
    reader, problems = _Reader(zone(timezone).key, system), []
    # Cron accepts comments in any encoding, so bad UTF-8 is an error only on other lines.
    text = data.decode("utf-8-sig", errors="replace")
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        try:
            notes = reader.read(number, line.strip())
            problems += [Problem(line=number, message=note, skipped=False) for note in notes]
        except Invalid as error:
            problems.append(Problem(line=number, message=error.message, skipped=True))
    return Imported(schedules=list(reader.schedules.values()), problems=problems)


class _Reader:
    """A variable holds for the jobs below it, so the lines are read in order."""

    def __init__(self, timezone: str, system: bool) -> None:
        self.schedules: dict[str, ImportedSchedule] = {}
        self._machine_zone = self._zone = timezone
        self._system = system
        self._notify: list[str] = []
        self._variables = {"SHELL": "/bin/sh", "PATH": _CRON_PATH}
        self._secrets: dict[str, str] = {}

    def read(self, number: int, line: str) -> Iterator[str]:
        """Yield a remark for each difference from cron. Raise Invalid if the line is left out."""
        if not line or line.startswith("#"):
            return
        if "\0" in line or "\N{REPLACEMENT CHARACTER}" in line:
            raise Invalid("not UTF-8 text; save the file as UTF-8")
        if variable := _VARIABLE.fullmatch(line):
            yield from self._read_variable(variable[1], _unquoted(variable[2]))
        elif line[0] in "0123456789*@":
            yield from self._read_job(number, line)
        else:
            raise Invalid(f"{brief(line)} is not a job, a NAME=value or a # comment")

    def _read_variable(self, name: str, value: str) -> Iterator[str]:
        if name in _ONLY_FOR_CRON:
            raise Invalid(f"{name} has no counterpart in a schedule")
        if name == "MAILTO":
            addresses = [address for address in re.split(r"[,;\s]+", value) if address]
            self._notify = [a for a in addresses if re.fullmatch(r"[^@<>]+@[^@<>]+", a)]
            for other in (address for address in addresses if address not in self._notify):
                yield f"{brief(other)} is not a full mail address, so it is left out of notify"
        elif name == "CRON_TZ":
            # An unknown zone is kept too, so that the jobs below it are refused.
            self._zone = value or self._machine_zone
            zone(self._zone)
        elif value and (_SECRET_NAME.search(name) or _PASSWORD_IN_TEXT.search(value)):
            self._variables.pop(name, None)
            self._secrets[name] = value
            yield f"{name} looks like a secret, so it goes to an identity's env and into no script"
        else:
            self._secrets.pop(name, None)
            self._variables[name] = value
            if name == "TZ" and value.lower() != self._zone.lower():
                yield f"TZ is passed to the commands, but ticks are in {self._zone}; see CRON_TZ"
            elif name.upper() in ("MAILTO", "CRON_TZ"):
                yield f"cron gives {name} no meaning; write {name.upper()} if that is meant"

    def _read_job(self, number: int, line: str) -> Iterator[str]:
        width = 2 if line.lower().startswith("@every") else 1 if line.startswith("@") else 5
        words = line.split(maxsplit=width + self._system)
        timing = parse_timing(cron=" ".join(words[:width]), timezone=self._zone)
        if len(words) <= width + self._system:
            raise Invalid(f"there is no command after the {'user' if self._system else 'timing'}")
        if re.fullmatch(r"[\d*?,/-]+", words[width].split()[0]):
            raise Invalid("the timing has more than five fields; leave out seconds and years")
        if words[-1].split()[0] == "root":
            raise Invalid("a user comes before the command; import this as a system crontab")
        if words[-1].startswith("-"):
            raise Invalid(f"the job option {brief(words[-1].split()[0])} has no counterpart")

        command, stdin = _split_at_percent(words[-1])
        secrets = dict(self._secrets)
        while (assigned := _ASSIGNMENT.match(command)) and _SECRET_NAME.search(assigned[1]):
            secrets[assigned[1]], command = _unquoted(assigned[2]), command[assigned.end() :]
            yield f"{assigned[1]} looks like a secret, so it goes to an identity's env"
        words[-1] = words[-1] if secrets == self._secrets else command
        name = self._unused_name(f"{_name_for(command)}-{self._digest(words)}")
        self.schedules[name] = ImportedSchedule(
            line=number,
            name=name,
            cron=timing.cron or "",
            timezone=timing.timezone,
            notify=self._notify,
            script=_script(self._variables, command, stdin),
            secrets=secrets,
        )
        yield from (remark for pattern, remark in _REMARKS.items() if re.search(pattern, command))
        if _PASSWORD_IN_TEXT.search(command):
            yield "the command holds a password, which members can read; move it to a variable"
        if not self._system and (user := _USER_COLUMN.match(command)) and _is_user(user[1]):
            yield f"{brief(user[1])} looks like a user; if it is one, import with --system"
        if self._system:
            yield f"{name} runs as the worker's user, not as {brief(words[width])}"
        if stdin and re.search(r"\bdate\b.*\+", command):
            yield "as in cron, the command ends at its first %; write \\% in a date format"

    def _digest(self, words: list[str]) -> str:
        """Tell a job from those of other crontabs, since `apply` matches schedules by name."""
        job = json.dumps([words, self._zone, self._variables], sort_keys=True)
        return hashlib.sha256(job.encode()).hexdigest()[:6]

    def _unused_name(self, name: str) -> str:
        names = chain([name], (f"{name}-{number}" for number in count(2)))
        return next(name for name in names if name not in self.schedules)


def _is_user(name: str) -> bool:
    """Whether a command's first word is more likely a user than a program."""
    known = name in _COMMON_USERS or any(user.pw_name == name for user in pwd.getpwall())
    return known or not (name in _PREPARATIONS | _WRAPPERS | {"echo"} or shutil.which(name))


def _unquoted(value: str) -> str:
    """Cron takes off matching quotes, and expands nothing."""
    return value[1:-1] if re.fullmatch(r"""(["']).*\1""", value) else value


def _split_at_percent(text: str) -> tuple[str, str]:
    """Split a job into its command and its input. Cron reads an unescaped `%` as a line break."""
    lines = re.sub(r"\\.|%", lambda mark: {"%": "\n", "\\%": "%"}.get(mark[0], mark[0]), text)
    command, _, stdin = lines.partition("\n")
    return command, f"{stdin}\n" if stdin and not stdin.endswith("\n") else stdin


def _script(variables: dict[str, str], command: str, stdin: str) -> str:
    shell = f'"$SHELL" -c {quote(command)}'
    lines = [
        "#!/bin/sh",
        "# Imported from a crontab. The job starts in its user's home folder, as under cron.",
        "LOGNAME=$(id -un)",
        'eval "HOME=~$LOGNAME"',
        'export HOME LOGNAME USER="$LOGNAME"',
        *(f"export {name}={quote(value)}" for name, value in variables.items()),
        'cd "$HOME" || exit',
        f"printf %s {quote(stdin)} | {shell}" if stdin else f"exec {shell} </dev/null",
    ]
    return "\n".join(lines) + "\n"


def _name_for(command: str) -> str:
    """The first script that the command mentions, or else the first program that does any work."""
    steps = [step.partition(">")[0].split() for step in re.split(r"[;|(){}]|&&", command)]
    steps = [list(dropwhile(_KEYWORDS.__contains__, step)) for step in steps]
    steps = [step for step in steps if step and step[0] not in _PREPARATIONS]
    words = [word for step in steps for word in step]
    scripts = (script[1] for word in words if (script := _SCRIPT_NAME.search(word)))
    programs = (w.split("/")[-1] for w in words if not re.search(r"^[-\d]|=|\.lock$", w))
    name = next(chain(scripts, (name for name in programs if name not in _WRAPPERS)), "")
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:48].strip("-") or "job"
