// The parts of the C library that kernels may call.
#pragma once
#pragma clang system_header

namespace __aqlrt {
// A value as a C call would pass it in place of `...`.
template <class T> __AQLRT_INLINE unsigned long promote(T value) {
    static_assert(__is_scalar(T), "printf takes numbers and pointers; cast a 16-bit float to float");
    if constexpr (__is_floating_point(T)) return __builtin_bit_cast(unsigned long, (double)value);
    else return (unsigned long)value;
}
} // namespace __aqlrt

#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wgcc-compat"
template <class... T> __AQLRT_INLINE __attribute__((format(printf, 1, 2))) int printf(const char *format, T... values) {
    const unsigned long words[] = {__aqlrt::promote(values)..., 0};
    return __aqlrt_print(0, format, words, sizeof...(T));
}
#pragma clang diagnostic pop

// The C library's own `assert` calls this too.
__AQLRT_INLINE __attribute__((noreturn)) void
__assert_fail(const char *condition, const char *file, unsigned line, const char *function) {
    __aqlrt_fail(condition, file, line, function);
}
#include "../assert.h"

__AQLRT_INLINE __attribute__((noreturn)) void abort() { __builtin_trap(); }
__AQLRT_INLINE __attribute__((noreturn)) void __trap() { __builtin_trap(); }
__AQLRT_INLINE void *memcpy(void *to, const void *from, size_t size) { return __builtin_memcpy(to, from, size); }
__AQLRT_INLINE void *memset(void *to, int byte, size_t size) { return __builtin_memset(to, byte, size); }
__AQLRT_INLINE long long clock64() { return __builtin_readcyclecounter(); }
__AQLRT_INLINE long clock() { return clock64(); }

// The heap is that of AMD's device libraries. Without those, a use of it fails to link.
extern "C" __device__ unsigned long __ockl_dm_alloc(unsigned long size);
extern "C" __device__ void __ockl_dm_dealloc(unsigned long address);
__AQLRT_INLINE void *malloc(size_t size) { return (void *)__ockl_dm_alloc(size); }
__AQLRT_INLINE void free(void *address) { __ockl_dm_dealloc((unsigned long)address); }

__device__ inline void *operator new(size_t size) { return malloc(size ? size : 1); }
__device__ inline void *operator new[](size_t size) { return malloc(size ? size : 1); }
__device__ inline void *operator new(size_t, void *place) noexcept { return place; }
__device__ inline void operator delete(void *, void *) noexcept {}
__device__ inline void operator delete(void *address) noexcept { free(address); }
__device__ inline void operator delete[](void *address) noexcept { free(address); }
__device__ inline void operator delete(void *address, size_t) noexcept { free(address); }
__device__ inline void operator delete[](void *address, size_t) noexcept { free(address); }

extern "C" __device__ inline __attribute__((used, visibility("hidden"))) void __cxa_pure_virtual() { __builtin_trap(); }

namespace std {
using ::printf, ::abort, ::memcpy, ::memset, ::malloc, ::free, ::size_t;
}
