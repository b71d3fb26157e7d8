// build: matrix_multiply.bundle portable --compress

#include <gpuintrin.h>

#define TILE 16

// c = a b, for a of `rows` x `depth` and b of `depth` x `columns`, in groups of TILE x TILE.
// A group stages one tile of each factor in LDS at a time, so it reads each element from memory once.
__gpu_kernel void multiply(const float *a, const float *b, float *c, unsigned rows, unsigned depth,
                           unsigned columns) {
  [[clang::loader_uninitialized]] static __gpu_local float a_tile[TILE][TILE], b_tile[TILE][TILE];
  unsigned x = __gpu_thread_id_x(), column = __gpu_block_id_x() * TILE + x;
  unsigned y = __gpu_thread_id_y(), row = __gpu_block_id_y() * TILE + y;
  float sum = 0;
  for (unsigned start = 0; start < depth; start += TILE) {
    a_tile[y][x] = row < rows && start + x < depth ? a[row * depth + start + x] : 0;
    b_tile[y][x] = start + y < depth && column < columns ? b[(start + y) * columns + column] : 0;
    __gpu_sync_threads();
    for (unsigned k = 0; k < TILE; k++)
      sum += a_tile[y][k] * b_tile[k][x];
    __gpu_sync_threads();
  }
  if (row < rows && column < columns)
    c[row * columns + column] = sum;
}
