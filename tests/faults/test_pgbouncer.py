"""A real PgBouncer in session mode. conda-forge has none, so it comes from the system."""

import os
import shutil
import subprocess
from contextlib import closing

import pytest

from tests.support import wait_for
from tests.support.replication import Server
from tickbook.core.errors import Invalid
from tickbook.home import Home
from tickbook.service import open_service
from tickbook.settings import Settings
from tickbook.stack import postgres
from tickbook.stack.network import LOOPBACK, free_port

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


def pgbouncer():
    def find():
        return shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")

    if not find() and os.geteuid() == 0 and shutil.which("apt-get"):
        subprocess.check_call(["apt-get", "update", "-qq"])
        subprocess.check_call(
            ["apt-get", "install", "-qq", "--no-install-recommends", "pgbouncer"],
            env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"},
        )
    assert find(), "install PgBouncer"
    return find()


@pytest.fixture(scope="module")
def url():
    with closing(Server()) as server:
        folder, port = server.folder, free_port()
        (folder / "users").write_text('"tickbook" "right"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\ntickbook = host={folder} dbname=postgres\n"
            f"[pgbouncer]\npool_mode = session\nlisten_addr = {LOOPBACK}\nlisten_port = {port}\n"
            f"unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {folder}/users\n"
        )
        command = [*postgres.without_root(), pgbouncer(), folder / "pgbouncer.ini"]
        with (
            (folder / "pooler.log").open("wb") as log,
            subprocess.Popen(command, stderr=log) as pooler,
        ):
            try:
                wait_for(lambda: "process up" in (folder / "pooler.log").read_text())
                yield f"postgresql://tickbook:right@{LOOPBACK}:{port}/tickbook"
            finally:
                pooler.kill()


def service_at(url, folder):
    return open_service(Home(folder), Settings(database_url=url, secret_key="a key " * 8), 2)


async def test_the_service_starts_with_its_session_settings(url, tmp_path):
    for _ in range(2):  # The second gets a server connection that the first has used.
        async with service_at(f"{url}?connect_timeout=5", tmp_path) as service:
            await service.witness.begin("runner")
            assert await service.pool.fetchval("SHOW idle_in_transaction_session_timeout") == "20s"
            assert await service.pool.fetchval("SELECT 1 FROM pg_sleep(5)") == 1


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda url: f"{url}?work_mem=8MB", "work_mem"),
        (lambda url: url.replace("right", "wrong"), "authentication failed"),
        (lambda url: f"{url}2", "no such database"),
    ],
)
async def test_what_it_refuses_for_good_is_named_at_start(url, tmp_path, change, named):
    with pytest.raises(Invalid, match=named):
        async with service_at(change(url), tmp_path):
            pass
