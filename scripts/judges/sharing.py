"""HIP and rocBLAS run on a program's own aqlrt and share its memory, in whichever order the libraries are loaded."""

from concurrent.futures import ThreadPoolExecutor

from . import context as tools
from . import stacks
from .blas import Library
from .clients import emulated
from .context import PROGRAMS, ROOT, Context, debian, expect, llvm, rocm
from .stacks import Stack

# C is the C library, D the drop-in HSA library, and H is HIP, which brings ROCr unless something has that name already.
ORDERS = {
    "C serve H open start": "ok",
    "C D H start open": "ok",
    "C open D H start": "ok",
    "D H start C open": "ok",
    "C H serve": "AMD's HSA runtime is already loaded",
    "C H start open": "`aqlrt_serve_hip()` in C",
}
LONG_ORDERS = {"C open serve H start": "ok", "D C H open serve start": "ok", "D H start C serve open": "ok"}


def check_orders(context: Context) -> None:
    program, source = context.work / "together", PROGRAMS / "sharing/together.c"
    tools.run(llvm() / "clang", "-Wall", "-Werror", f"-I{ROOT}/bindings/c/include", source, "-o", program)
    paths = {
        "C": context.built / "libaqlrt_c.so",
        "D": context.built / "libhsa_runtime64.so",
        "H": rocm() / "lib/libamdhip64.so",
    }

    def check(order: str, expected: str) -> None:
        steps = [f"load={paths[step]}" if step in paths else step for step in order.split()]
        result = emulated(context, context.targets[-1], program, *steps, check=False, timeout=120)
        is_right = (
            result.stdout == "ok\n" and not result.stderr if expected == "ok" else expected in result.stdout
        )
        expect(is_right, f"{order}: {result.stdout}{result.stderr}")

    orders = ORDERS | LONG_ORDERS if context.long else ORDERS
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(check, orders, orders.values()))
    print(f"{len(orders)} orders of loading and starting work, or name the cure")


def check_rocblas(context: Context, library: Library, target: str) -> None:
    command = Stack((library.root,)).command(context.built / "examples/rocblas", library.binary("rocblas"))
    result = emulated(context, target, *command, env=library.env)
    expect(result.stdout.endswith(": correct\n"), f"{library} on {target}: {result.stdout}{result.stderr}")
    print(f"{library}: {result.stdout}", end="")


def run(context: Context) -> None:
    check_orders(context)
    context.cargo_build("-p", "aqlrt-examples", "--examples")
    pinned = Library("rocblas", "trixie", debian("trixie", "librocblas0", dependencies=True))
    check_rocblas(context, pinned, "gfx1100")
    if context.long:
        newest = Library(
            "rocblas",
            "experimental",
            debian("experimental", "librocblas5", "libhipblaslt1", dependencies=True),
        )
        for target in stacks.chosen(context, ["gfx90a", "gfx942", "gfx1100", "gfx1201"]):
            check_rocblas(context, newest, target)
