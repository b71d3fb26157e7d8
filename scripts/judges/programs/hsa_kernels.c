// The kernels of hsa_client.c and of the witness job.
#include <gpuintrin.h>

static unsigned item(void) { return __gpu_block_id(0) * 64 + __gpu_thread_id(0); }

__gpu_kernel void add(const unsigned *a, const unsigned *b, unsigned *sum) {
  sum[item()] = a[item()] + b[item()];
}

// Gives item i the value 2 * i + pick, by way of a private array of `words` words.
#define PRIVATE(name, words)                                \
  __gpu_kernel void name(unsigned *out, unsigned pick) {    \
    volatile unsigned array[words];                         \
    array[pick] = item();                                   \
    array[words - 1 - pick] = item() + pick;                \
    out[item()] = array[pick] + array[words - 1 - pick];    \
  }
PRIVATE(private_small, 25)
PRIVATE(private_medium, 100)
PRIVATE(private_large, 8000)

__gpu_kernel void trap(void) { __builtin_trap(); }

__gpu_kernel void debug_trap(unsigned *out) {
  __builtin_debugtrap();
  out[item()] = 1;
}
