// The kernels of the tests. The generic builds let the same tests run on any supported card.
// build: tests.bundle portable,gfx942,gfx1032,gfx1100,gfx1201 --compress
// build: tests-v4.bundle gfx90a,gfx942,gfx1032,gfx1100,gfx1201 --compress -mcode-object-version=4 -DFEW
// build: tests-v5.bundle gfx90a,gfx942,gfx1032,gfx1100,gfx1201 --compress -mcode-object-version=5 -DFEW
// build: tests-wave64.bundle portable,gfx1032,gfx1100 --compress -mwavefrontsize64 -DFEW
// build: tests-cu.bundle portable,gfx1032,gfx1100 --compress -mcumode -DFEW
// build: tests-gfx1030.hsaco gfx1030 -DFEW
#include <gpuintrin.h>
#include <stdint.h>

#define KERNEL __attribute__((visibility("protected"))) __gpu_kernel void
#define GLOBAL __gpu_global

typedef struct {
  uint16_t header, setup, group[3], reserved;
  uint32_t grid[3], private_size, lds_size;
} packet;

static const __gpu_constant packet *dispatch(void) { return __builtin_amdgcn_dispatch_ptr(); }

static uint32_t item(void) { return __gpu_block_id_x() * dispatch()->group[0] + __gpu_thread_id_x(); }

KERNEL vadd(const GLOBAL float *a, const GLOBAL float *b, GLOBAL float *sum, uint32_t n) {
  if (item() < n) sum[item()] = a[item()] + b[item()];
}

// Sums each group's inputs.
KERNEL reduce(const GLOBAL uint32_t *in, GLOBAL uint32_t *sums) {
  static __gpu_local uint32_t partial[1024] __attribute__((loader_uninitialized));
  uint32_t id = __gpu_thread_id_x();
  partial[id] = in[item()];
  for (uint32_t half = dispatch()->group[0] / 2; half > 0; half /= 2) {
    __gpu_sync_threads();
    if (id < half) partial[id] += partial[id + half];
  }
  if (id == 0) sums[__gpu_block_id_x()] = partial[0];
}

// `base` is negative, so on gfx10 the access has a negative vaddr and a positive offset.
KERNEL negative_index(GLOBAL uint32_t *out, int32_t base) {
  volatile uint32_t table[64];
  for (uint32_t i = 0; i < 64; i++) table[i] = item() * 100 + i;
  out[item()] = table[base + 40];
}

#ifndef FEW

KERNEL nothing(void) {}

// As most compilers build it: the group size comes from the hidden arguments.
KERNEL vadd_with_hidden(const GLOBAL float *a, const GLOBAL float *b, GLOBAL float *sum, uint32_t n) {
  uint32_t i = __gpu_block_id_x() * __gpu_num_threads_x() + __gpu_thread_id_x();
  if (i < n) sum[i] = a[i] + b[i];
}

// Either pointer may be null.
KERNEL add_if_given(const GLOBAL uint32_t *in, GLOBAL uint32_t *out, GLOBAL uint32_t *nulls) {
  if (out) out[item()] += in ? in[item()] : 1;
  if (item() == 0) *nulls = !in + 2 * !out;
}

KERNEL count(GLOBAL uint32_t *counter) {
  __scoped_atomic_fetch_add(counter, 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

KERNEL step(const GLOBAL float *in, GLOBAL float *out, uint32_t i) { out[item()] = in[item()] * 0.5f + i; }

KERNEL set(GLOBAL uint32_t *out, uint64_t index, uint32_t value) { out[index] = value; }

// Runs until the host sets the flag, then adds 1 to `out`.
KERNEL await_flag(GLOBAL uint32_t *flag, GLOBAL uint32_t *out) {
  while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) __builtin_amdgcn_s_sleep(127);
  out[item()] += 1;
}

// Marks each work-item, and has the first copy the whole block of hidden arguments.
KERNEL hidden(GLOBAL uint8_t *block, GLOBAL uint32_t *visits, char odd) {
  const __gpu_constant uint8_t *arguments = __builtin_amdgcn_implicitarg_ptr();
  uint32_t x = item();
  uint32_t y = __gpu_block_id_y() * dispatch()->group[1] + __gpu_thread_id_y();
  uint32_t z = __gpu_block_id_z() * dispatch()->group[2] + __gpu_thread_id_z();
  visits[(z * dispatch()->grid[1] + y) * dispatch()->grid[0] + x] += odd;
  if (x + y + z == 0)
    for (volatile uint32_t i = 0; i < 256; i++) block[i] = arguments[i];
}

// Reads through the hidden pointer at an offset that the compiler cannot know.
KERNEL use_hidden_pointer(GLOBAL uint32_t *out, uint32_t offset) {
  const __gpu_constant uint8_t *arguments = __builtin_amdgcn_implicitarg_ptr();
  out[0] = **(GLOBAL uint32_t *const __gpu_constant *)(arguments + offset);
}

KERNEL atomics(GLOBAL uint32_t *words, GLOBAL uint64_t *wide, GLOBAL float *real, GLOBAL uint32_t *tickets) {
  uint32_t id = item();
#define DEVICE __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE
  tickets[id] = __scoped_atomic_fetch_add(&words[0], 1, DEVICE);
  __scoped_atomic_fetch_max(&words[1], id * 2654435761u, DEVICE);
  __scoped_atomic_fetch_xor(&words[2], id * id, DEVICE);
  __scoped_atomic_fetch_add(wide, (uint64_t)id << 24, DEVICE);
  __scoped_atomic_fetch_add(real, (float)(id % 8), DEVICE);
}

#define SMALL_FLOAT(name, type)                                                  \
  KERNEL name(const GLOBAL type *in, GLOBAL type *out) {                         \
    type a = in[3 * item()], b = in[3 * item() + 1], c = in[3 * item() + 2];     \
    out += 5 * item();                                                           \
    out[0] = a + b;                                                              \
    out[1] = a * b;                                                              \
    out[2] = __builtin_elementwise_fma(a, b, c);                                 \
    out[3] = __builtin_elementwise_minnum(a, b);                                 \
    out[4] = __builtin_elementwise_maxnum(a, b);                                 \
  }
SMALL_FLOAT(half_maths, _Float16)
SMALL_FLOAT(bfloat_maths, __bf16)

typedef _Float16 half2 __attribute__((ext_vector_type(2)));
typedef __bf16 bfloat2 __attribute__((ext_vector_type(2)));
typedef float float4 __attribute__((ext_vector_type(4)));
typedef struct {
  uint32_t count, spare;
  double scale;
} record;

KERNEL by_value(GLOBAL double *out, int8_t a, _Float16 b, __bf16 c, half2 d, bfloat2 e, float4 f, record g, int16_t h) {
  double values[] = {a, b, c, d.x, d.y, e.x, e.y, f.x, f.w, g.count, g.scale, h};
  for (int i = 0; i < 12; i++) out[i] = values[i];
}

// Reverses a group's inputs through dynamic LDS.
extern __gpu_local uint32_t dynamic_lds[];
KERNEL reverse(GLOBAL uint32_t *data) {
  dynamic_lds[__gpu_thread_id_x()] = data[item()];
  __gpu_sync_threads();
  data[item()] = dynamic_lds[dispatch()->group[0] - 1 - __gpu_thread_id_x()];
}

__attribute__((amdgpu_flat_work_group_size(1, 128))) KERNEL small_groups(void) {}

KERNEL big_private(GLOBAL uint32_t *out, uint32_t index) {
  volatile uint32_t table[2048];
  for (uint32_t i = 0; i < 2048; i += 64) table[i] = item() + i;
  out[item()] = table[index];
}

static __attribute__((noinline)) uint32_t triangle(uint32_t n) {
  volatile uint32_t frame[4] = {n};
  return n ? triangle(n - 1) + frame[0] : 0;
}

KERNEL recurse(GLOBAL uint32_t *out, uint32_t depth) { out[item()] = triangle(depth); }

KERNEL trap(GLOBAL uint32_t *out) {
  __builtin_trap();
  out[0] = 1;
}

// Gives 1 if the traps leave the condition code and gfx12's scheduling mode as they were.
KERNEL debug_trap(GLOBAL uint32_t *out) {
  uint32_t stays_set, stays_clear, mode = 2;
  __asm__ volatile("s_cmp_eq_u32 0, 0\n s_trap 3\n s_cselect_b32 %0, 1, 0" : "=s"(stays_set) : : "scc");
  __asm__ volatile("s_cmp_eq_u32 0, 1\n s_trap 3\n s_cselect_b32 %0, 0, 1" : "=s"(stays_clear) : : "scc");
#ifdef __GFX12__
  __asm__ volatile("s_setreg_imm32_b32 hwreg(26, 0, 2), 2\n s_trap 3\n s_getreg_b32 %0, hwreg(26, 0, 2)\n"
                   "s_setreg_imm32_b32 hwreg(26, 0, 2), 0"
                   : "=s"(mode));
#endif
  out[0] = stays_set && stays_clear && mode == 2;
}

KERNEL illegal(GLOBAL uint32_t *out) {
  __asm__ volatile(".long 0xbf9f0000");
  out[0] = 1;
}

#endif
