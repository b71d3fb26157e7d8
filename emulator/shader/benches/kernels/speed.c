// build: speed.bundle gfx942,gfx1032,gfx1100 --compress -mcode-object-version=4 -fno-math-errno

// Compute-bound kernels, for a GPU or the host. `data` holds the number of rounds, then a word for each item.

#define GROUP 256

#ifdef __AMDGPU__
#define KERNEL(name)                                                                              \
  __attribute__((amdgpu_kernel, visibility("protected"))) void name(                              \
      __attribute__((address_space(1))) unsigned *data) {                                         \
    unsigned item = __builtin_amdgcn_workgroup_id_x() * GROUP + __builtin_amdgcn_workitem_id_x(); \
    data[1 + item] = name##_item(item, data[0]);                                                  \
  }
#else
#define KERNEL(name)                                                                              \
  void name(unsigned *data, unsigned items) {                                                     \
    for (unsigned item = 0; item < items; item++)                                                 \
      data[1 + item] = name##_item(item, data[0]);                                                \
  }
#endif

// Eight independent chains, which keep all of the host's multipliers busy.
static unsigned multiply_add_item(unsigned item, unsigned rounds) {
  float sums[8], factor = 1.0f / (item + 2), total = 0;
  for (int chain = 0; chain < 8; chain++)
    sums[chain] = chain;
  while (rounds--)
    for (int chain = 0; chain < 8; chain++)
      sums[chain] = __builtin_fmaf(sums[chain], factor, chain + 1);
  for (int chain = 0; chain < 8; chain++)
    total += sums[chain];
  return total * 1000;
}
KERNEL(multiply_add)

static unsigned hash_item(unsigned item, unsigned rounds) {
  unsigned long state = item;
  unsigned sum = 0;
  while (rounds--) {
    state = state * 6364136223846793005 + 1;
    sum += __builtin_rotateright32((state ^ state >> 18) >> 27, state >> 59);
  }
  return sum;
}
KERNEL(hash)

// Lanes leave the loop at different times.
static unsigned mandelbrot_item(unsigned item, unsigned rounds) {
  double real = item % 64 / 32.0 - 1.5, imaginary = item / 64 % 64 / 64.0, x = 0, y = 0;
  unsigned round = 0;
  for (; round < rounds && __builtin_fma(x, x, y * y) < 4; round++) {
    double next = __builtin_fma(x, x, __builtin_fma(-y, y, real));
    y = __builtin_fma(x + x, y, imaginary);
    x = next;
  }
  return round;
}
KERNEL(mandelbrot)

// A correctly rounded square root and division are one instruction each on the host, and many on a GPU.
static unsigned gravity_item(unsigned item, unsigned rounds) {
  float force = 0;
  for (unsigned body = 0; body < rounds; body++) {
    float distance = (float)item - (float)body, squared = __builtin_fmaf(distance, distance, 1);
    force += distance / (squared * __builtin_sqrtf(squared));
  }
  return __builtin_fabsf(force) * 1e6f;
}
KERNEL(gravity)
