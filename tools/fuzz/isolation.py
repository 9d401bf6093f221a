"""Running checks where a crash or a hang is only a result."""

import multiprocessing
import signal
import traceback

from tools.fuzz.comparing import Mismatch

_CPU_SECONDS = 120  # for one job, which may have to compile the reference


class Failure(str):
    """What went wrong with a job as a whole."""

    __slots__ = ()


def complaint_of(error):
    if isinstance(error, Mismatch):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{error!r:.300} at {place.filename}:{place.lineno}"


def _serve(work, jobs, pipe):
    for job in jobs:
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
        try:
            for report in work(job) or ():
                pipe.send(report)
        except Exception as error:
            pipe.send(Failure(complaint_of(error)))
        pipe.send(None)


def supervised(work, jobs):
    """Yield each job with the list of what `work(job)` yielded, which may end in a `Failure`.

    One child process does them all, so that it compiles each thing once. If it dies, another
    goes on with the next job.
    """
    context, done = multiprocessing.get_context("fork"), 0
    while done < len(jobs):
        ours, theirs = context.Pipe(duplex=False)
        child, reports = context.Process(target=_serve, args=(work, jobs[done:], theirs)), []
        child.start()
        theirs.close()
        try:
            while done < len(jobs):
                reports = []
                reports.extend(iter(ours.recv, None))
                yield jobs[done], reports
                done += 1
        except EOFError:
            child.join()
            code = child.exitcode
            ending = f"killed by {signal.Signals(-code).name}" if code < 0 else f"exit code {code}"
            yield jobs[done], [*reports, Failure(ending)]
            done += 1
        finally:
            child.kill()
            child.join()
            ours.close()


def isolated(check, job):
    """What went wrong with `check(job)` in a child of its own, or None."""
    ((_, reports),) = supervised(check, [job])
    return reports[-1] if reports else None
