// A HIP source file that needs no headers. NAME is its kernel, which stores VALUE.

struct dim3 {
    unsigned x, y, z;
};
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);

extern "C" __attribute__((global)) void NAME(int *out) { *out = VALUE; }
