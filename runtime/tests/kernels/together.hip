// A barrier across the grid, as HIP's cooperative groups have it from the device library.
// build: together.bundle gfx90a,gfx942,gfx1032,gfx1100,gfx1201,gfx1010 --compress --device-libs
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))

extern "C" __device__ void __ockl_grid_sync();

// Each round moves every value on by one workgroup of 64, and adds 1.
template <class Spare> __device__ void turn(unsigned *values, unsigned count, unsigned rounds, Spare &spare) {
  unsigned item = __builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x();
  for (unsigned round = 0; round < rounds; round++) {
    spare[round % (sizeof spare / 4)] = values[(item + 64) % count];
    __ockl_grid_sync();
    values[item] = spare[round % (sizeof spare / 4)] + 1;
    __ockl_grid_sync();
  }
}

extern "C" __global__ void rotate(unsigned *values, unsigned count, unsigned rounds) {
  unsigned spare[1];
  turn(values, count, rounds, spare);
}

extern "C" __global__ void rotate_in_scratch(unsigned *values, unsigned count, unsigned rounds) {
  volatile unsigned spare[50];
  turn(values, count, rounds, spare);
}

extern "C" __global__ void give_up() { __builtin_trap(); }
