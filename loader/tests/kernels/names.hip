// build: names.hsaco gfx942 -s

#define KERNEL __attribute__((global)) void

namespace ops {
__attribute__((device)) int calls;

template <class T> KERNEL fill(T *out, T value) { *out = value; }
template KERNEL fill<float>(float *, float);
template KERNEL fill<int>(int *, int);

KERNEL transpose(float *out) { *out = calls; }
} // namespace ops

KERNEL scale(float *out) { *out *= 2; }
KERNEL scale(double *out) { *out *= 2; }

extern "C" KERNEL f() {}
