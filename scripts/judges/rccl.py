"""Two processes sum vectors with RCCL 7.2, over each transport of one machine, on ROCr and on our HSA library."""

import re

from . import stacks
from .context import Context, debian, expect
from .stacks import APPLICATIONS, RUNTIMES, on_runtime

LOOPBACK_ONLY = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0"}
# Each transport as RCCL's log names it, and the variables that leave it no better one.
TRANSPORTS = {
    "P2P": {},
    "SHM": {"NCCL_P2P_DISABLE": "1"},
    "NET": {"NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1"},
}
LENGTHS = 3


def protocol(target: str, transport: str) -> dict[str, str]:
    """gfx12's L2 caches host memory, where RCCL's low-latency protocol polls with loads that may hit there."""
    return {"NCCL_PROTO": "Simple"} if target.startswith("gfx12") and transport != "P2P" else {}


def run(context: Context) -> None:
    stack = stacks.rocm7().plus(debian("experimental", "librccl1", "librccl-dev"))
    command = stack.command(stack.build(context, APPLICATIONS / "all_reduce.cpp", "rccl", "amdhip64"))
    for target in context.targets:
        for transport, choice in TRANSPORTS.items():
            for hsa, runtime in RUNTIMES.items():
                where = f"{runtime}, {target}"
                env = (
                    LOOPBACK_ONLY
                    | choice
                    | protocol(target, transport)
                    | stacks.override(target)
                    | {"NCCL_DEBUG": "INFO"}
                )
                output = on_runtime(context, hsa, f"{target},{target}", *command, env=env).stdout
                used = set(re.findall(r"\] (?:\[\w+\] )?via (\w+)", output))
                expect(used == {transport}, f"on {where}, RCCL used {used} in place of {transport}")
                stacks.expect_both_ranks(output, where, LENGTHS)
                print(f"{where}: all-reduce over {transport}", flush=True)
