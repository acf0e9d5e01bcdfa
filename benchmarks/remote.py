"""What Tickbook adds to a cluster's own time to start a job, and what following many runs costs."""

import argparse
import shlex
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.probe import duration, p50_and_p99, percentile, print_header, print_row
from benchmarks.usage import cpu_seconds, query
from tests.support.client import SELDOM, moment, unique
from tests.support.kubernetes import NAMESPACE
from tests.support.sites import kubernetes_site, ray_site
from tests.support.waiting import wait_for
from tickbook.executors.remote.agent.link import Link, RunOver

LAUNCHED = "SELECT count(*) FROM claims WHERE stage = 'launched'"
RUNS_A_SCHEDULE = 100


def bare_kubernetes_job(site, command):
    container = {"name": "run", "image": "python", "command": command}
    container["env"] = [{"name": "BARE", "value": "1"}]
    pod = {"restartPolicy": "Never", "containers": [container]}
    metadata = {"name": unique("bare"), "namespace": NAMESPACE}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata}
    site.cluster.create(job | {"spec": {"template": {"spec": pod}}})


def bare_ray_job(site, command):
    job = {"entrypoint": shlex.join(command)}
    site.cluster.http.post("/api/jobs/", json=job).raise_for_status()


def compare_starts(site, bare_job, folder, rounds, period):
    """A bare job starts halfway between each two ticks, so a drift in speed affects both alike."""
    api, ours, bare = site.api, [], []

    def started_at(name):
        file = folder / name
        return float(wait_for(lambda: file.exists() and file.read_text(), 60))

    def bare_lag():
        name, asked_at = unique(), time.time()
        bare_job(site, ["/bin/sh", "-c", f"date +%s.%N > {folder / name}"])
        return started_at(name) - asked_at

    bare_lag()  # The first job warms the cluster up.
    source = f"date +%s.%N > {folder}/$WBC_WINDOW_END"
    schedule = api.create(source, interval=f"{period}s", skip_if_running=False)
    first = moment(api.schedule(schedule)["next_tick"]).timestamp()
    for tick in range(int(first), int(first) + rounds * period, period):
        ours.append(started_at(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(tick))) - tick)
        time.sleep(max(0, tick + period / 2 - time.time()))
        bare.append(bare_lag())
    api.settle(schedule)
    added = duration(percentile(ours, 0.5) - percentile(bare, 0.5))
    print_row(site.executor, *p50_and_p99(bare), *p50_and_p99(ours), added)


def idle_agent(variables, finish):
    """It makes a real agent's requests but starts no script, so that 500 fit on one machine."""
    link = Link(variables["TICKBOOK_AGENT_URL"], variables["TICKBOOK_AGENT_RUN"])
    link.claim(variables["TICKBOOK_AGENT_TOKEN"])
    link.start()
    started_at = link.now()

    def take_orders(version=-1):
        with suppress(RunOver):
            while True:
                version = link.call("GET", f"orders?version={version}")["version"]

    threading.Thread(target=take_orders, daemon=True).start()
    finish.wait()
    ending = {"exit_code": 0, "started_at": started_at, "ended_at": link.now()}
    link.call("PUT", "endings/main", ending)


def follow_many(site, count, seconds):
    api, stack, finish = site.api, site.stack, threading.Event()

    def on_pod(pod):
        pod.set_status("Running", {"running": {}})
        threading.Thread(target=idle_agent, args=[pod.variables, finish], daemon=True).start()

    site.node.on_pod = on_pod
    schedules = []
    for number in range(count):
        if number % RUNS_A_SCHEDULE == 0:
            schedules.append(api.create(runtime="proxied", **SELDOM))
        api.run_now(schedules[-1])
    wait_for(lambda: query(stack, LAUNCHED) == count, 300)
    requests, used = len(site.proxy.requests), cpu_seconds(stack)
    time.sleep(seconds)
    requests, used = len(site.proxy.requests) - requests, cpu_seconds(stack) - used
    shares = ", ".join(
        f"{part} {used[part] / seconds:.1%}" for part in ("worker", "api", "postgres")
    )
    print(f"Following {count} runs for {seconds} s made {requests} requests to Kubernetes.")
    print(f"Shares of one core: {shares}.")
    finish.set()
    began = time.monotonic()
    wait_for(lambda: query(stack, "SELECT count(*) FROM claims") == 0, 300)
    succeeded = sum(len(api.runs(each, state="SUCCEEDED")) for each in schedules)
    print(f"Ended together, {succeeded} had receipts after {duration(time.monotonic() - began)}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10, help="starts to time on each cluster")
    parser.add_argument("--runs", type=int, default=500, help="runs to follow at once")
    asked = parser.parse_args()
    print_header("Cluster", "Bare p50", "Bare p99", "Tickbook p50", "Tickbook p99", "Added at p50")
    with tempfile.TemporaryDirectory() as folder, ray_site(Path(folder)) as site:
        compare_starts(site, bare_ray_job, Path(folder), asked.rounds, period=5)
    with (
        tempfile.TemporaryDirectory() as folder,
        kubernetes_site(Path(folder), proxied={"context": "proxied"}) as site,
    ):
        compare_starts(site, bare_kubernetes_job, Path(folder), asked.rounds, period=2)
        follow_many(site, asked.runs, seconds=20)


if __name__ == "__main__":
    main()
