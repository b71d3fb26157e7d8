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

// Submits a packet to a queue. The offsets are those of amd_queue_t and amd_signal_t, in words of 8 bytes.
__gpu_kernel void enqueue(uint64_t *queue, const uint64_t *packet) {
  enum { RING = 1, DOORBELL = 2, SIZE = 3, WRITE_INDEX = 7, REGISTER = 1 };
  if (item()) return;
  uint64_t index = __atomic_fetch_add(&queue[WRITE_INDEX], 1, __ATOMIC_RELAXED);
  uint64_t *slot = (uint64_t *)queue[RING] + (index & ((uint32_t)queue[SIZE] - 1)) * 8;
  for (int word = 7; word > 0; word--) slot[word] = packet[word];
  __atomic_store_n(slot, packet[0], __ATOMIC_RELEASE);
  __atomic_store_n(((uint64_t **)queue[DOORBELL])[REGISTER], index, __ATOMIC_RELEASE);
}
