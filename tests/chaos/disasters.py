"""The large faults. Each one that stops ticks lasts until `doctor` has named it.

Each ends by waiting for ticks to be served again, so that a stall is laid to the right fault.
"""

import json
import shutil
import subprocess
import time
from contextlib import suppress
from functools import wraps

import httpx

from tests.support import wait_for
from tests.support.client import moment
from tests.support.disks import full
from tests.support.stack import TICKBOOK
from tickbook.store import runners

RECOVERY_SECONDS = 150


def disaster(strike):
    @wraps(strike)
    def from_health_to_health(self):
        self.until_all_are_up()
        strike(self)
        self.until_a_tick_is_served()
        return strike.__name__.replace("_", " ")

    return from_health_to_health


class Disasters:
    def __init__(self, nemesis, workload):
        self.nemesis, self.workload = nemesis, workload
        self.stack, self.servers, self.api = nemesis.stack, nemesis.servers, workload.api

    @disaster
    def hung_servers(self):
        with self.nemesis.freezing("postgres", "temporal"):
            self.until_doctor_names("database", "temporal")

    @disaster
    def frozen_workers(self):
        """Both, and then one for long enough to have its runs written off."""
        self.workload.long_freezes.append(time.time())
        thaw_at = time.monotonic() + runners.LOST_AFTER.total_seconds() + 5
        with self.nemesis.freezing("second worker"):
            with self.nemesis.freezing("worker"):
                self.until_doctor_names("workers")
            self.until_a_tick_is_served()
            time.sleep(max(thaw_at - time.monotonic(), 0))

    @disaster
    def full_disk(self):
        with full(self.stack.home.path):
            self.until_doctor_names("disk")
            time.sleep(self.nemesis.random.uniform(2, 6))

    @disaster
    def deleted_caches(self):
        for home in (self.stack.home, self.nemesis.second_worker.home):
            for cache in ("scripts", "environments"):
                shutil.rmtree(home.runner / cache, ignore_errors=True)

    @disaster
    def silenced_connections(self):
        self.servers.proxy.silence()

    @disaster
    def read_only_database(self):
        self.servers.add_standby()
        self.servers.proxy.target = self.servers.standby.socket
        self.servers.proxy.cut()
        self.until_doctor_names("database")
        self.servers.proxy.target = self.servers.primary.socket

    @disaster
    def lossless_failover(self):
        self.servers.add_standby()
        self.servers.fail_over(losing_nothing=True)

    @disaster
    def lossy_failover(self):
        self.servers.add_standby()
        with self.workload.losing():
            self.servers.fall_behind()
            self.until_a_tick_is_served()
            time.sleep(self.nemesis.random.uniform(0, 4))
            with self.workload.no_commands():
                self.servers.fail_over()
                assert "lost commits" in self.until_doctor_names("held")["held"]
        for schedule in self.workload.names:
            wait_for(lambda schedule=schedule: self._resume(schedule), RECOVERY_SECONDS)

    def until_doctor_names(self, *checks):
        """The message of each fault, by check."""
        command = [*self.stack.wrapper, *TICKBOOK, "doctor", "--json"]
        deadline = time.monotonic() + RECOVERY_SECONDS
        while True:
            doctor = subprocess.run(command, env=self.stack.env, capture_output=True, text=True)
            assert doctor.stdout and "Traceback" not in doctor.stderr, doctor.stderr
            findings = json.loads(doctor.stdout)
            faults = {f["check"]: f["message"] for f in findings if f["level"] == "fault"}
            if faults.keys() >= set(checks):
                assert doctor.returncode == 1
                return faults
            assert time.monotonic() < deadline, f"doctor does not name {checks}: {faults}"

    def until_all_are_up(self):
        """A worker that has just died still counts as alive, so each must beat again."""

        def all_are_up():
            self.nemesis.calm()
            with _despite_outages():
                workers = self.api.all("/workers")
                beating = [each for each in workers if moment(each["seen_at"]).timestamp() > since]
                return self.stack.healthy() and len(beating) == 2

        since = time.time()
        wait_for(all_are_up, RECOVERY_SECONDS)

    def until_a_tick_is_served(self):
        def served():
            self.nemesis.mend()
            with _despite_outages():
                runs = self.api.get("/runs", state="SUCCEEDED", trigger="scheduled")["items"]
                return any(moment(run["started_at"]).timestamp() > since for run in runs)

        since = time.time()
        wait_for(served, RECOVERY_SECONDS)

    def _resume(self, schedule):
        with _despite_outages():
            return self.api.post(f"/schedules/{schedule}/resume", expect=(200, 202))


def _despite_outages():
    return suppress(httpx.TransportError, AssertionError)
