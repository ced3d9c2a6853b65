"""Runs a framework's workers beside the script that checks them."""

import contextlib
import multiprocessing
import time


def wait_until(what, condition):
    deadline = time.monotonic() + 40
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)


@contextlib.contextmanager
def running(*workers):
    """Forks a process for each function. The block must tell them all to stop."""
    processes = [multiprocessing.get_context("fork").Process(target=worker) for worker in workers]
    for process in processes:
        process.start()
    try:
        yield
        wait_until("the workers stop", lambda: not any(process.is_alive() for process in processes))
        assert not any(process.exitcode for process in processes)
    finally:
        for process in processes:
            process.terminate()
