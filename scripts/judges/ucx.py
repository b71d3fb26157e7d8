"""Two processes swap device buffers through UCX, over each transport of one machine, on ROCr and on our HSA library.

Debian builds Open MPI without ROCm support, so the program calls UCX itself.
"""

from . import stacks
from .clients import LIBRARIES
from .context import Context, debian, expect
from .stacks import APPLICATIONS, RUNTIMES, on_runtime

# Each transport as UCX's table of protocols names it, and the `UCX_TLS` that leaves it no better one.
TRANSPORTS = {"rocm_ipc": "posix,rocm_copy,rocm_ipc", "posix": "posix,rocm_copy", "tcp": "tcp,rocm_copy"}
LENGTHS = 4


def run(context: Context) -> None:
    root = debian("sid", "libucx0", "libucx-dev", dependencies=True)
    stack = stacks.rocm7().plus(root)
    command = stack.command(stack.build(context, APPLICATIONS / "ucx_exchange.cpp", "ucp", "amdhip64"))
    settings = {
        "UCX_MODULE_DIR": str(root / LIBRARIES / "ucx"),
        "UCX_NET_DEVICES": "lo",
        "UCX_PROTO_INFO": "y",
    }
    for target in context.targets:
        for transport, allowed in TRANSPORTS.items():
            for hsa, runtime in RUNTIMES.items():
                where, env = f"{runtime}, {target}", settings | {"UCX_TLS": allowed}
                output = on_runtime(
                    context, hsa, f"{target},{target}", *command, env=env, launches=False
                ).stdout
                stacks.expect_both_ranks(output, where, LENGTHS)
                expect(f"{transport}/" in output, f"on {where}, UCX has no protocol over {transport}")
                print(f"{where}: device buffers over {transport}", flush=True)
