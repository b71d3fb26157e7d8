"""rocm-smi 7.2 lists the software GPUs as the driver's topology describes them."""

import json
import sys

from . import stacks
from .clients import emulated
from .context import Context, expect


def run(context: Context) -> None:
    stack, machine = stacks.rocm7(), ",".join(context.targets)
    gpus = json.loads(emulated(context, machine, context.aqlrt, "info", "--json").stdout)["gpus"]
    expected = [(gpu["pci_address"], gpu["device_id"], gpu["uuid"]) for gpu in gpus]
    options = ["--showbus", "--showid", "--showuniqueid", "--json"]
    command = stack.command(sys.executable, stack.find("usr/libexec/rocm_smi/rocm_smi.py"), *options)
    cards = json.loads(emulated(context, machine, *command).stdout).values()
    found = [(card["PCI Bus"], int(card["Device ID"], 16), f"GPU-{card['Unique ID'][2:]}") for card in cards]
    expect(len(found) == len(context.targets) and found == expected, f"it lists {found}, not {expected}")
    print(f"rocm-smi lists {machine}", flush=True)
