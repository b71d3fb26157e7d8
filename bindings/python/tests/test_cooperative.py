"""Launches whose groups all run at once."""

import aqlrt
import numpy as np
import pytest
from aqlrt import Grid, Module, Stream
from conftest import ONE

# Every group waits until all have arrived, so it ends only if they run at the same time.
MEET = """
kernel void meet(global atomic_uint *arrived, global uint *seen) {
    uint count = __opencl_atomic_fetch_add(arrived, 1, memory_order_acq_rel, memory_scope_device) + 1;
    while (count < get_num_groups(0)) {
        __builtin_amdgcn_s_sleep(64);
        count = __opencl_atomic_load(arrived, memory_order_acquire, memory_scope_device);
    }
    seen[get_group_id(0)] = count;
}
"""
ALL_LDS = 65536


def test_all_resident_groups_meet(gpu: aqlrt.Device, stream: Stream) -> None:
    meet = gpu.compile(MEET, "opencl").kernel("meet")
    groups = meet.resident_groups(ONE.lds(ALL_LDS))
    assert 1 < groups < meet.resident_groups(ONE)
    seen, grid = stream.zeros(groups, np.uint32), Grid.groups(groups, 1).lds(ALL_LDS).cooperative()
    stream.launch(meet, grid, stream.zeros(1, np.uint32), seen).wait(60)
    assert stream.download(seen).tolist() == [groups] * groups


def test_too_many_groups_and_captures_are_refused(module: Module, stream: Stream) -> None:
    count = module.kernel("count")
    with pytest.raises(aqlrt.LaunchError, match="resident_groups"):
        stream.launch(count, Grid.groups(count.resident_groups(ONE) + 1, 1).cooperative())
    with pytest.raises(aqlrt.LaunchError, match="graph"), stream.capture():
        stream.launch(count, ONE.cooperative())
    stream.launch(count, ONE.cooperative())
    assert module.read("counter", np.int32) == 41
