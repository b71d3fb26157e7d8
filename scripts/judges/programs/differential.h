// What the random programs are made of. Each helper is defined for all of its inputs.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef unsigned __int128 u128;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef _Float16 f16;
typedef __bf16 bf16;
typedef float f32;
typedef double f64;

typedef u8 u8x4 __attribute__((ext_vector_type(4)));
typedef i8 i8x4 __attribute__((ext_vector_type(4)));
typedef u16 u16x2 __attribute__((ext_vector_type(2)));
typedef i16 i16x2 __attribute__((ext_vector_type(2)));
typedef f16 f16x2 __attribute__((ext_vector_type(2)));
typedef f32 f32x2 __attribute__((ext_vector_type(2)));

#define CAST(to, from, value) (((union { from in; to out; }){.in = (value)}).out)

// A NaN's sign and payload differ between processors, so no NaN's bits get in or out.
#define FLOAT(type, bits)                                                                  \
  static inline u64 bits_##type(type a) { return a != a ? 1 : CAST(bits, type, a); }       \
  static inline type from_bits_##type(u64 a) {                                             \
    type value = CAST(type, bits, (bits)a);                                                \
    return value != value ? (type)1.5f : value;                                            \
  }
FLOAT(f16, u16)
FLOAT(bf16, u16)
FLOAT(f32, u32)
FLOAT(f64, u64)

#define DIVISION(type)                                                                     \
  static inline type divisor_##type(type b) { return b == 0 || b == (type)-1 ? 3 : b; }
DIVISION(u8)
DIVISION(u16)
DIVISION(u32)
DIVISION(u64)
DIVISION(i8)
DIVISION(i16)
DIVISION(i32)
DIVISION(i64)

#define TRUNCATE(to, from, value, least, limit)                                            \
  ({                                                                                       \
    from truncated = (value);                                                              \
    truncated >= (least) && truncated < (limit) ? (to)truncated : (to)7;                   \
  })

static inline u64 mix(u64 hash, u64 value) { return (hash ^ value ^ hash >> 29) * 0x9e3779b97f4a7c15; }

// `data` holds each item's x, then each item's y, then the shared value. Results replace x.
#ifdef __AMDGPU__
#define PROGRAM(name)                                                                      \
  __attribute__((amdgpu_kernel, visibility("protected"))) void run_##name(                 \
      __attribute__((address_space(1))) u64 *data) {                                       \
    u64 shared = data[2 * ITEMS];                                                          \
    u32 item = __builtin_amdgcn_workitem_id_x();                                           \
    data[item] = name(data[item], data[ITEMS + item], shared);                             \
  }
#else
#define PROGRAM(name)                                                                      \
  void run_##name(u64 *data) {                                                             \
    for (u32 item = 0; item < ITEMS; item++)                                               \
      data[item] = name(data[item], data[ITEMS + item], data[2 * ITEMS]);                  \
  }

// Debian 12's libgcc lacks this.
bf16 __truncsfbf2(f32 value) {
  u32 bits = CAST(u32, f32, value);
  return CAST(bf16, u16, value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
#endif
