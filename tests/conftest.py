import signal
from contextlib import ExitStack, closing

import pytest

from tests.support import S3, Smtp, Stack
from tests.support.client import Api
from tests.support.disks import small_disks

SHOWN_LOG_CHARACTERS = 8000
open_stacks = []

# A shell's background job ignores Ctrl-C, and would pass that on to the programs under test.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with closing(S3(tmp_path_factory.mktemp("s3") / "s3.log")) as server:
        yield server.start()


@pytest.fixture(scope="session")
def smtp():
    with closing(Smtp().start()) as server:
        yield server


@pytest.fixture(scope="session")
def stack(tmp_path_factory, s3, smtp):
    """The stack that tests share. One that stops or kills a part takes `new_stack` instead."""
    with ExitStack() as cleanup:
        yield opened(cleanup, tmp_path_factory.mktemp("stack"), env=s3.env | smtp.env).start()


@pytest.fixture
def api(stack):
    """The shared stack's API, as its first owner. The test's schedules are archived after it."""
    client = Api(stack)
    yield client
    client.tidy()


@pytest.fixture
def small_disk():
    with small_disks() as mount:
        yield mount


@pytest.fixture
def new_stack(tmp_path_factory):
    """Makes stacks of the test's own, from `Stack`'s arguments; started unless `start=False`."""
    with ExitStack() as cleanup:

        def make(*, folder=None, start=True, **options):
            made = opened(cleanup, folder or tmp_path_factory.mktemp("stack"), **options)
            return made.start() if start else made

        yield make


def opened(cleanup, folder, **options):
    stack = cleanup.enter_context(closing(Stack(folder, **options)))
    open_stacks.append(stack)
    cleanup.callback(open_stacks.remove, stack)
    return stack


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for stack in open_stacks:
            report.sections.append((str(stack.log_file), stack.output()[-SHOWN_LOG_CHARACTERS:]))
    return report
