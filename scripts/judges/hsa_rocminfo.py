"""rocminfo prints the same on our HSA library as on ROCr, apart from the names of newer cards."""

from .clients import emulated
from .context import Context, debian, expect, rocm
from .hsa_common import on_our_library

# It comes from the system's copy of libdrm's list, and conda's ROCr has a newer one.
MAY_DIFFER = "Marketing Name:"


def run(context: Context) -> None:
    env = {"LD_LIBRARY_PATH": f"{rocm()}/lib"}
    machine = ",".join([*context.targets, "gfx1032:small-bar"])
    for suite in ("bookworm", "trixie"):
        rocminfo = debian(suite, "rocminfo") / "usr/bin/rocminfo"
        theirs = emulated(context, machine, rocminfo, env=env).stdout.splitlines()
        ours = on_our_library(context, machine, rocminfo, env=env, launches=False).stdout.splitlines()
        expect(
            len(ours) == len(theirs) > 100,
            f"{suite}'s rocminfo prints {len(ours)} lines, and {len(theirs)} on ROCr",
        )
        differing = [(a, b) for a, b in zip(theirs, ours, strict=True) if a != b and MAY_DIFFER not in a]
        expect(not differing, "\n".join(f"ROCr:  {a}\naqlrt: {b}" for a, b in differing))
        print(f"{suite}'s rocminfo agrees in {len(ours)} lines", flush=True)
