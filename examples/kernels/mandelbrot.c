// build: mandelbrot.bundle portable --compress -ffp-contract=off

#include <gpuintrin.h>

struct View {
  float left, top, step;
};

// For each pixel, how many iterations its point takes to escape; 255 if it stays.
__gpu_kernel void mandelbrot(unsigned char *counts, unsigned width, unsigned height, struct View view) {
  unsigned column = __gpu_block_id_x() * __gpu_num_threads_x() + __gpu_thread_id_x();
  unsigned row = __gpu_block_id_y() * __gpu_num_threads_y() + __gpu_thread_id_y();
  if (column >= width || row >= height)
    return;
  float real = view.left + column * view.step, imaginary = view.top - row * view.step, x = 0, y = 0;
  unsigned count = 0;
  for (; count < 255 && x * x + y * y <= 4; count++) {
    float next = x * x - y * y + real;
    y = 2 * x * y + imaginary;
    x = next;
  }
  counts[row * width + column] = count;
}
