"""How many cores a job may use."""

import os


def available_cores() -> int:
    """The cores granted to this process, capped by `OMP_NUM_THREADS`.

    Sweep launchers set that variable for each job, so parallel jobs share the machine.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cap = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(cap)) if cap.isdecimal() and int(cap) > 0 else cores
