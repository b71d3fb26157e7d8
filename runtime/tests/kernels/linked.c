// Variables, constructors and destructors.
// build: linked.bundle portable --compress -Wl,-z,undefs
#include <gpuintrin.h>

#define EXPORTED __attribute__((visibility("protected")))

extern __attribute__((visibility("default"))) unsigned journal[4];
EXPORTED unsigned table[4] = {1, 2, 3, 4};
EXPORTED unsigned zeroed[1000];
EXPORTED unsigned *pointer = &table[2];

__attribute__((constructor)) static void construct(void) {
  journal[0] += 1;
  table[0] = 10;
}

__attribute__((destructor)) static void destruct(void) { journal[1] += table[1]; }

// The C++ name of `maths::total(unsigned *)`.
EXPORTED __gpu_kernel void _ZN5maths5totalEPj(unsigned *out) {
  out[0] = table[0] + table[1] + *pointer + zeroed[999];
  table[3] += 1;
  journal[2] += 1;
}
