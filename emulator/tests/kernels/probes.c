// build: probes.bundle gfx90a,gfx942,gfx1032,gfx1100,gfx1201
// Kernels that probe the command processor. Their workgroups have 64 items.
#include <gpuintrin.h>

static unsigned item(void) { return __gpu_block_id(0) * 64 + __gpu_thread_id(0); }

__gpu_kernel void store(unsigned *out, unsigned long value) { out[item()] = value + item(); }

__gpu_kernel void copy(unsigned *out, const unsigned *in) { out[item()] = in[item()]; }

// Sets flags[1], and runs until flags[0] is set.
__gpu_kernel void spin(volatile unsigned *flags) {
  flags[1] = 1;
  while (!flags[0]) {}
}

__gpu_kernel void spin_on_packet(volatile unsigned *flags) {
  flags[1] = 1;
  while (!flags[0]) {}
  flags[2] = ((const volatile unsigned __attribute__((address_space(4))) *)__builtin_amdgcn_dispatch_ptr())[3];
}

// No workgroup ends until all have begun.
__gpu_kernel void meet(unsigned *arrived, unsigned long groups) {
  if (__gpu_thread_id(0) == 0) __atomic_fetch_add(arrived, 1, __ATOMIC_RELAXED);
  while (__atomic_load_n(arrived, __ATOMIC_RELAXED) < groups) __builtin_amdgcn_s_sleep(1);
}

// Each of 700 workgroups counts its runs. Every seventh first waits for the one that is `distance` after it, which may be before.
__gpu_kernel void relay(unsigned *runs, long distance) {
  long own = __gpu_block_id(0), other = own + distance;
  if (own % 7 == 6 && other >= 0 && other < 700)
    while (!__atomic_load_n(&runs[other], __ATOMIC_RELAXED)) __builtin_amdgcn_s_sleep(1);
  if (__gpu_thread_id(0) == 0) __atomic_fetch_add(&runs[own], 1, __ATOMIC_RELAXED);
}

__gpu_kernel void through_scratch(unsigned *out, unsigned long slot) {
  volatile unsigned array[32];
  array[slot] = item();
  out[item()] = array[slot];
}

__gpu_kernel void through_lds(unsigned *out) {
  static volatile __gpu_local unsigned shared[64] __attribute__((loader_uninitialized));
  shared[__gpu_thread_id(0)] = item();
  out[item()] = shared[__gpu_thread_id(0)];
}

__gpu_kernel void trap(void) { __builtin_trap(); }

__gpu_kernel void compute(unsigned *out, unsigned long rounds) {
  unsigned state = item();
  for (unsigned round = 0; round < rounds; round++) state = (state ^ state >> 7) * 0x9E3779B1 + round;
  out[item()] = state;
}

#if defined(__gfx90a__) || defined(__gfx1032__)
__gpu_kernel void open_barrier(void *unused, unsigned long others) { __builtin_amdgcn_ds_gws_init(others, 0); }

// Each workgroup adds to the first count before each of two barriers. The other counts get what all saw there.
__gpu_kernel void pass_barriers(unsigned *counts, unsigned long others) {
  if (__gpu_thread_id(0)) return;
  for (unsigned round = 1; round < 3; round++) {
    __atomic_fetch_add(counts, 1, __ATOMIC_SEQ_CST);
    __builtin_amdgcn_ds_gws_barrier(others, 0);
    unsigned seen = __atomic_load_n(counts, __ATOMIC_SEQ_CST), first = 0;
    __builtin_amdgcn_ds_gws_barrier(others, 0);
    if (!__atomic_compare_exchange_n(&counts[round], &first, seen, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST) && first != seen)
      __atomic_store_n(&counts[round], ~0u, __ATOMIC_SEQ_CST);
  }
}
#endif
