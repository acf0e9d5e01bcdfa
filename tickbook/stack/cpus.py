"""How many cores this process may run on, which in a container can be fewer than the machine's."""

import os

CPU_COUNT = (
    len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)
