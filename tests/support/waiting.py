import inspect
import time


def wait_for(condition, timeout=30):
    """Call `condition` until it returns something true, and return that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            source = inspect.getsource(condition) if inspect.isfunction(condition) else condition
            raise AssertionError(f"still {value!r} after {timeout} s:\n{source}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return value
