// The runtime's own copy and fill. `stride` is the number of work-items, in groups of 64.
// build: blit.bundle portable
#include <gpuintrin.h>
#include <stdint.h>

typedef uint32_t chunk __attribute__((ext_vector_type(4), aligned(1)));
#define KERNEL __attribute__((visibility("protected"), amdgpu_flat_work_group_size(64, 64))) __gpu_kernel void

static uint32_t item(void) { return __gpu_block_id_x() * 64 + __gpu_thread_id_x(); }

// Stores are aligned to 16 bytes; the first items take the bytes before and after those.
KERNEL copy(__gpu_global uint8_t *to, const __gpu_global uint8_t *from, uint64_t bytes, uint64_t stride) {
  uint64_t head = -(uint64_t)to % 16;
  head = head < bytes ? head : bytes;
  uint64_t tail = bytes - (bytes - head) % 16;
  if (item() < head) to[item()] = from[item()];
  if (tail + item() < bytes) to[tail + item()] = from[tail + item()];
  for (uint64_t at = head + 16ull * item(); at < tail; at += 16 * stride)
    *(__gpu_global chunk *)(to + at) = *(const __gpu_global chunk *)(from + at);
}

// There are fewer than 2^31 chunks in all. The last of each row may be partial.
KERNEL copy_rows(__gpu_global uint8_t *to, const __gpu_global uint8_t *from, uint64_t bytes, uint64_t stride,
                 uint64_t rows, uint64_t to_pitch, uint64_t from_pitch) {
  uint32_t row_chunks = (bytes + 15) / 16, chunks = row_chunks * rows;
  for (uint32_t index = item(); index < chunks; index += stride) {
    uint32_t row = index / row_chunks, at = index % row_chunks * 16;
    __gpu_global uint8_t *target = to + row * to_pitch;
    const __gpu_global uint8_t *source = from + row * from_pitch;
    if (at + 16 <= bytes)
      *(__gpu_global chunk *)(target + at) = *(const __gpu_global chunk *)(source + at);
    else
#pragma nounroll
      for (; at < bytes; at++) target[at] = source[at];
  }
}

// `to` and `bytes` are multiples of 4.
KERNEL fill(__gpu_global uint8_t *to, uint64_t word, uint64_t bytes, uint64_t stride) {
  uint64_t tail = bytes - bytes % 16;
  if (tail + 4ull * item() < bytes) *(__gpu_global uint32_t *)(to + tail + 4ull * item()) = word;
  for (uint64_t at = 16ull * item(); at < tail; at += 16 * stride)
    *(__gpu_global chunk *)(to + at) = (uint32_t)word;
}

#if defined(__GFX10__) || defined(__GFX9__) && !defined(__gfx9_4_generic__)
// Readies the barrier that the device library's grid-wide one uses on these GPUs.
KERNEL open_barrier(uint32_t others) { __builtin_amdgcn_ds_gws_init(others, 0); }
#endif
