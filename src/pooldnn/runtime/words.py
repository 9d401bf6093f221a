"""The 64-bit words through which Python tells compiled code what to run.

A table is made once and never written again, so any number of threads may run it. All that
differs from run to run is in the frame.
"""

from enum import IntEnum

MAX_THREADS = 1024


class Frame(IntEnum):
    """One run of a table."""

    TABLE = 0
    THREADS = 1
    ZERO = 2  # the base of an argument that is the same on every run
    RESUME = 3  # 0, or where in the table a run has paused
    BUFFERS = 4  # their addresses


class Table(IntEnum):
    """Kernels to run in turn. A place in it is a number of words."""

    END = 0
    MOST_THREADS = 1  # of any job
    MOST_ARGUMENTS = 2
    PARALLEL_FOR = 3  # another library's threads, or null for the pool
    WATCHED = 4  # 0, or a word of the frame: once its buffer begins with no 0, the run stops
    PATIENCE = 5  # a run pauses before a job, once those before it count for so many nanoseconds
    JOBS = 6  # one after another


class Job(IntEnum):
    """One step of a table."""

    KERNEL = 0
    ITEMS = 1
    SCRATCH_BYTES = 2  # for one thread
    SCRATCHPAD = 3
    SCRATCHPAD_SLOTS = 4  # threads past these use their own memory
    THREADS = 5  # the most that repay their cost
    MOST_CHUNKS = 6
    NANOSECONDS = 7  # a rough time
    JUMP = 8  # 0, or the place to go to if its second argument then points at a byte of 0
    ARGUMENT_COUNT = 9
    ARGUMENTS = 10  # each one's number, and then for each the word of the frame to add to it


class Task(IntEnum):
    """A job while it runs, on its caller's stack."""

    JOB = 0
    CHUNKS = 1
    FAILED = 2
    ARGUMENTS = 3  # as the kernel reads them
