// The code that the checks of executables load. `outside` is for the host to define.
#include <gpuintrin.h>

#define EXPORTED __attribute__((visibility("protected")))
extern __attribute__((visibility("default"))) unsigned outside;
EXPORTED unsigned counter = 40;
EXPORTED const unsigned long table[4] = {1, 2, 3, 4};
__attribute__((used)) static volatile unsigned hidden;

__gpu_kernel void combine(unsigned *out) {
  static __gpu_local volatile unsigned shared[8] __attribute__((loader_uninitialized));
  shared[0] = counter + hidden;
  out[__gpu_thread_id(0)] = shared[0] + outside;
}
