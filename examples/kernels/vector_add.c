// build: vector_add.bundle portable --compress
#include <gpuintrin.h>

__attribute__((visibility("protected")))
__gpu_kernel void vadd(const float *a, const float *b, float *sum, unsigned n) {
  unsigned i = __gpu_block_id_x() * __gpu_num_threads_x() + __gpu_thread_id_x();
  if (i < n) sum[i] = a[i] + b[i];
}
