"""The exceptions. A bad value raises ValueError, and a wait that runs out of time TimeoutError."""


class Error(Exception):
    """The base of aqlrt's own exceptions. The message gives the cause and the cure."""


class NoGpuError(Error):
    """The machine has no AMD GPU at all. A GPU that is there and cannot be opened raises plain Error."""


class CompileError(Error):
    """The source has errors, which the message lists, or a tool for compiling it is missing."""


class LoadError(Error):
    """The file is not code for this GPU."""


class NotFoundError(Error, LookupError):
    """No kernel or variable has the name, or several have."""


class LaunchError(Error):
    """The arguments or the grid do not suit the kernel. Nothing was launched, and the stream is usable."""


class OutOfMemoryError(Error, MemoryError):
    """GPU or pinned memory ran out."""


class FaultError(Error):
    """A kernel trapped or faulted, or the GPU was reset."""


class CancelledError(Error):
    """The work, or work that it needs, was on a stream that was cancelled."""
