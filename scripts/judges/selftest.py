"""`aqlrt selftest` passes, faults included, on every GPU that the emulator has, and outlasts broken ones."""

import re

from . import context as tools
from .clients import emulated
from .context import Argument, Context, expect, llvm

# A driver that does `FAILURE` when it is asked for a queue of the type `TYPE`.
BROKEN_DRIVER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <unistd.h>

enum { CREATE_QUEUE = 0x4b02, QUEUE_TYPE_WORD = 10, SDMA = 1, COMPUTE_AQL = 2 };

int ioctl(int fd, unsigned long request, unsigned *words) {
    int (*next)(int, unsigned long, void *) = dlsym(RTLD_NEXT, "ioctl");
    if ((request & 0xffff) == CREATE_QUEUE && words[QUEUE_TYPE_WORD] == TYPE) {
        FAILURE;
    }
    return next(fd, request, words);
}
"""
WITHOUT_IMAGES = ("gfx942", "gfx950")
HANG = "for (;;) pause()"
REFUSE = "errno = EIO; return -1"


def check(context: Context, machine: str, *options: str, skips: int) -> None:
    command: list[Argument] = [context.aqlrt, "selftest", "--faults", "--device=0", *options]
    report = tools.run(*command, env={"AQLRT_EMULATE": machine}, check=False).stdout
    expect(report.endswith("\nPASSED\n") and report.count(": skipped: ") == skips, f"on {machine}:{report}")


def check_broken(context: Context, queue_type: str, failure: str, *phrases: str) -> None:
    library = context.work / "broken_driver.so"
    macros = (f"-DTYPE={queue_type}", f"-DFAILURE={failure}")
    tools.run(llvm() / "clang", "-shared", "-fPIC", *macros, "-xc", "-", "-o", library, stdin=BROKEN_DRIVER)
    preloading: list[Argument] = ["sh", "-c", 'LD_PRELOAD="$0:$LD_PRELOAD" exec "$@"', library]
    command: list[Argument] = [context.aqlrt, "selftest", "--device=0", "--timeout=10"]
    report = emulated(context, "gfx1100,gfx1100", *preloading, *command, check=False).stdout
    for phrase in phrases:
        expect(re.search(phrase, report), f"with {' '.join(macros)}, the report lacks {phrase!r}:{report}")


def run(context: Context) -> None:
    # The error for an unknown GPU lists those that there are.
    refusal = tools.run(context.aqlrt, "info", env={"AQLRT_EMULATE": "gfx0"}, check=False).stderr
    targets = sorted(set(re.findall(r"gfx[1-9][0-9a-f]{2,3}\b", refusal)))
    expect(set(context.targets) <= set(targets), f"the emulator's targets are not in: {refusal}")
    for target in targets:
        # The copy engine of gfx1013 is not used, gfx10.1 has no cooperative launches, and some GPUs have no images.
        skips = 3 * (target == "gfx1013") + target.startswith(("gfx101", *WITHOUT_IMAGES))
        check(context, f"{target},{target}", "--rounds=4", skips=skips)
    for target in context.targets:
        machine = f"{target}:small-bar:no-atomics:sdma=0:peer=none,gfx1100,driver=1.6"
        check(context, machine, skips=5 + (target in WITHOUT_IMAGES))
    print(f"passes on {' '.join(targets)}")

    without_engine = (
        "passed 34 of 37",
        "not run, as copy-engine failed: sdma-ring caches-engine\n",
        r"caches-peers: ok, \d+ ms: copies by kernels, since copy-engine failed",
    )
    check_broken(context, "SDMA", HANG, "copy-engine: FAILED: no end after", *without_engine)
    check_broken(context, "SDMA", REFUSE, "copy-engine: FAILED: the driver refused", *without_engine)
    check_broken(
        context, "COMPUTE_AQL", REFUSE, "passed 6 of 37: .* copy-engine sdma-ring\n", "FAILED: 1 step\n"
    )
    print("goes on without copy engines, and without compute queues")
