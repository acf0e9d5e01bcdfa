"""PostgreSQL servers of a test's own: a primary, and real standbys that stream from it."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import asyncpg

from tests.support.proxy import Proxy
from tests.support.servers import sql
from tests.support.waiting import wait_for
from tickbook.stack import postgres, tools

SETTINGS = postgres.SETTINGS | {"fsync": "off", "shared_buffers": "16MB", "wal_keep_size": "1GB"}


class Server:
    """Its only socket lies in a private folder, so it needs no password."""

    def __init__(self, primary=None):
        self.folder = Path(tempfile.mkdtemp(prefix="pg-", dir="/tmp"))  # A socket's path is short.
        self.socket = str(self.folder / postgres.SOCKET_FILE)
        self.url = f"postgresql://tickbook@/postgres?host={self.folder}"
        data = f"--pgdata={self.folder}/data"
        if primary:
            source = [f"--dbname={primary.url}", "--checkpoint=fast", "--write-recovery-conf"]
            assert self._start("pg_basebackup", data, "--no-sync", *source).wait() == 0
        else:
            options = ["--username=tickbook", "--auth=trust", "--locale=C", "--encoding=UTF8"]
            assert self._start("initdb", data, "--no-sync", *options).wait() == 0
        self.start()

    def start(self):
        settings = SETTINGS | {"unix_socket_directories": self.folder}
        flags = [f"--{name}={value}" for name, value in settings.items()]
        self.process = self._start("postgres", "-D", self.folder / "data", *flags)
        wait_for(self._answers, 60)

    def crash(self):
        if self.process.poll() is None:
            os.kill(self.process.pid, signal.SIGQUIT)
        self.process.wait(60)

    def close(self):
        self.crash()
        shutil.rmtree(self.folder)

    def value(self, query, *values):
        return sql(self.url, query, *values)[0][0]

    def catch_up_with(self, primary):
        position = primary.value("SELECT pg_current_wal_flush_lsn()")
        wait_for(lambda: self.value("SELECT pg_last_wal_replay_lsn()") >= position, 60)

    def stop_following(self):
        sql(self.url, "ALTER SYSTEM SET primary_conninfo = ''")
        sql(self.url, "SELECT pg_reload_conf()")
        wait_for(lambda: not sql(self.url, "SELECT FROM pg_stat_wal_receiver"))

    def promote(self):
        assert self.value("SELECT pg_promote()")

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(OSError, asyncpg.PostgresError):
            return self.value("SELECT true")
        return False

    def _start(self, program, *words):
        with (self.folder / "log").open("ab") as log:
            command = [*postgres.without_root(), tools.program(program), *words]
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)


class Replicated:
    """A primary behind a proxy, whose `url` stays the same through a failover."""

    def __init__(self):
        self.primary, self.standby = Server(), None
        self.proxy = Proxy(self.primary.socket)
        self.url = f"postgresql://tickbook@{self.proxy.address}/postgres"

    def add_standby(self):
        self.standby = self.standby or Server(self.primary)

    def fall_behind(self):
        """Whatever is committed from now on will be lost in the failover."""
        self.standby.catch_up_with(self.primary)
        self.standby.stop_following()

    def fail_over(self, *, losing_nothing=False):
        if losing_nothing:  # A clean shutdown first sends a streaming standby all that it lacks.
            self.standby.catch_up_with(self.primary)
            self.primary.process.send_signal(signal.SIGINT)
            self.primary.process.wait(60)
        self.primary.close()
        self.primary, self.standby = self.standby, None
        self.proxy.target = self.primary.socket
        self.primary.promote()

    def close(self):
        self.proxy.close()
        for server in filter(None, (self.standby, self.primary)):
            server.close()
