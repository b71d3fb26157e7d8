// The kernel that is launched. The comparison adds as many copies as a row needs.
#include <gpuintrin.h>

#define VADD(name)                                                                    \
  __gpu_kernel void name(const float *a, const float *b, float *sum, unsigned n) {    \
    unsigned i = __gpu_block_id_x() * __gpu_num_threads_x() + __gpu_thread_id_x();    \
    if (i < n) sum[i] = a[i] + b[i];                                                  \
  }

VADD(vadd)
