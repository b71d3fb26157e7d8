// build: types.hsaco gfx1032
// build: types_debug.hsaco gfx1032 -g -fstandalone-debug -fdebug-compilation-dir=.

#define KERNEL __attribute__((global)) void

struct __half { _Float16 bits; };
struct __hip_bfloat16 { unsigned short bits; };
struct half { int unrelated; };
template <class T, unsigned N> struct HIP_vector_type { T parts[N]; };
typedef float clang3 __attribute__((ext_vector_type(3)));
typedef double real;
enum Mode : short { Fast };

struct Base { char tag; };
struct Node : Base { double weight; Node *next; const float *data; short grid[2][3]; static int count; };
struct __attribute__((packed)) Packed { char a; int b; };
struct alignas(32) Wide { int a; };
struct Bits { int a : 3; int b; };
union Either { int a; double b; };
struct Holder { float *data; };

KERNEL scalars(bool, char, unsigned char, short, unsigned, long, unsigned long long, _Float16, __bf16, real) {}
KERNEL pointers(const float *__restrict in, float *__restrict out, void *any, const int *const *table,
                const float (*rows)[4], const volatile int &flag) { *out = *in; }
KERNEL classes(__half, const __hip_bfloat16 *, HIP_vector_type<float, 3>, clang3, half *, Mode) {}
extern "C" KERNEL structs(Node node, Packed packed, Wide wide, Bits bits, Either either, Holder holder) {}

struct Traits { typedef float type; };
namespace deep {
template <class T, class... Rest> KERNEL pack(const T *first, Rest *...rest) {}
template KERNEL pack<short, float, const double>(const short *, float *, const double *);
template <class T> KERNEL dependent(typename T::type *data, int count) {}
template KERNEL dependent<Traits>(float *, int);
}
