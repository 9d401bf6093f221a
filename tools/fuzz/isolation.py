"""Running a check where a crash or a hang is only a result."""

import multiprocessing
import signal
import traceback

from tools.fuzz.comparing import Mismatch


def complaint_of(error):
    if isinstance(error, Mismatch):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{error!r:.300} at {place.filename}:{place.lineno}"


def isolated(function, *arguments, cpu_seconds=60):
    """Call it in a child process, which may crash or hang. Return what went wrong, or None."""
    context = multiprocessing.get_context("fork")
    complaints = context.SimpleQueue()

    def child():
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            function(*arguments)
        except Exception as error:
            complaints.put(complaint_of(error))

    process = context.Process(target=child)
    process.start()
    process.join()
    if process.exitcode:
        return f"killed by {signal.Signals(-process.exitcode).name}"
    return None if complaints.empty() else complaints.get()
