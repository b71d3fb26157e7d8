// Needs an init kernel, a relocated function pointer and a dynamic stack.

#include <gpuintrin.h>

static volatile int seed;

__attribute__((constructor)) static void start(void) { seed = 2; }

static int lucas(int n) { return n == 0 ? seed : n == 1 ? 1 : lucas(n - 1) + lucas(n - 2); }

static int (*volatile sequence)(int) = lucas;

__gpu_kernel void terms(int *output) { output[__gpu_thread_id_x()] = sequence(__gpu_thread_id_x()); }
