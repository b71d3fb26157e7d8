// Loads and stores of vectors, copies by a whole group, and atomics.
#pragma once
#pragma clang system_header

// `Stored` is the type in memory, and `stride` counts those from one vector to the next.
#define __AQLRT_LOAD(space, name, n, T, Stored, stride) \
    __AQLRT_BUILT_IN T##n name(size_t offset, const space Stored *from) { \
        T##n result; \
        for (int index = 0; index < n; index++) \
            result[index] = from[offset * (stride) + index]; \
        return result; \
    }
#define __AQLRT_STORE(space, name, n, T, Stored, stride) \
    __AQLRT_BUILT_IN void name(T##n x, size_t offset, space Stored *to) { \
        for (int index = 0; index < n; index++) \
            to[offset * (stride) + index] = x[index]; \
    }
#define __AQLRT_LOADS(...) __AQLRT_LOAD(__constant, __VA_ARGS__) __AQLRT_WRITABLE_SPACES(__AQLRT_LOAD, __VA_ARGS__)
#define __AQLRT_STORES(...) __AQLRT_WRITABLE_SPACES(__AQLRT_STORE, __VA_ARGS__)

// Every work-item takes its share of a copy at once, so the wait is just a barrier.
#define __AQLRT_GROUP_COPY(to_space, from_space, T, to_stride, from_stride) \
    __AQLRT_BUILT_IN event_t async_work_group_strided_copy(to_space T *to, const from_space T *from, size_t count, \
                                                           size_t stride, event_t event) { \
        for (size_t index = get_local_linear_id(); index < count; index += __aqlrt_items_in_group()) \
            to[index * to_stride] = from[index * from_stride]; \
        return event; \
    } \
    __AQLRT_BUILT_IN event_t async_work_group_copy(to_space T *to, const from_space T *from, size_t count, event_t event) { \
        return async_work_group_strided_copy(to, from, count, 1, event); \
    }
#define __AQLRT_GROUP_COPIES(T) \
    __AQLRT_GROUP_COPY(__local, __global, T, 1, stride) \
    __AQLRT_GROUP_COPY(__global, __local, T, stride, 1) \
    __AQLRT_BUILT_IN void prefetch(const __global T *address, size_t count) {}
__AQLRT_BUILT_IN void wait_group_events(int count, event_t *events) { __aqlrt_group_barrier(); }

#define __AQLRT_VECTOR_MOVES(n, a, b, T) \
    __AQLRT_LOADS(vload##n, n, T, T, n) __AQLRT_STORES(vstore##n, n, T, T, n) __AQLRT_GROUP_COPIES(T##n)
#define __AQLRT_MOVES(T) __AQLRT_LENGTHS(__AQLRT_VECTOR_MOVES, T) __AQLRT_GROUP_COPIES(T)
__AQLRT_MOVES(char) __AQLRT_MOVES(uchar) __AQLRT_MOVES(short) __AQLRT_MOVES(ushort) __AQLRT_MOVES(int) __AQLRT_MOVES(uint)
__AQLRT_MOVES(long) __AQLRT_MOVES(ulong) __AQLRT_MOVES(half) __AQLRT_MOVES(float) __AQLRT_MOVES(double)

#define __AQLRT_HALF_LOAD(space, name) \
    __AQLRT_BUILT_IN float name(size_t offset, const space half *from) { return from[offset]; }
#define __AQLRT_HALF_STORE(space, name, T) \
    __AQLRT_BUILT_IN void name(T x, size_t offset, space half *to) { to[offset] = x; }
#define __AQLRT_HALF_VECTOR_STORES(n, a, b, T) \
    __AQLRT_STORES(vstore_half##n, n, T, half, n) \
    __AQLRT_STORES(vstore_half##n##_rte, n, T, half, n) \
    __AQLRT_STORES(vstorea_half##n, n, T, half, n + (n == 3))
#define __AQLRT_HALF_STORES(T) \
    __AQLRT_WRITABLE_SPACES(__AQLRT_HALF_STORE, vstore_half, T) \
    __AQLRT_WRITABLE_SPACES(__AQLRT_HALF_STORE, vstore_half_rte, T) \
    __AQLRT_LENGTHS(__AQLRT_HALF_VECTOR_STORES, T)
#define __AQLRT_HALF_VECTOR_LOADS(n, a, b, T) \
    __AQLRT_LOADS(vload_half##n, n, T, half, n) __AQLRT_LOADS(vloada_half##n, n, T, half, n + (n == 3))
__AQLRT_HALF_LOAD(__constant, vload_half)
__AQLRT_WRITABLE_SPACES(__AQLRT_HALF_LOAD, vload_half)
__AQLRT_LENGTHS(__AQLRT_HALF_VECTOR_LOADS, float)
__AQLRT_HALF_STORES(float)
__AQLRT_HALF_STORES(double)

// The atomics of OpenCL 1, which order nothing else.
#define __AQLRT_ATOMIC(space, name, T, operation) \
    __AQLRT_BUILT_IN T name(volatile space T *address, T value) { \
        return __scoped_atomic_##operation(address, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE); \
    }
#define __AQLRT_ATOMICS_IN(space, prefix, T) \
    __AQLRT_ATOMIC(space, prefix##_add, T, fetch_add) \
    __AQLRT_ATOMIC(space, prefix##_sub, T, fetch_sub) \
    __AQLRT_ATOMIC(space, prefix##_min, T, fetch_min) \
    __AQLRT_ATOMIC(space, prefix##_max, T, fetch_max) \
    __AQLRT_ATOMIC(space, prefix##_and, T, fetch_and) \
    __AQLRT_ATOMIC(space, prefix##_or, T, fetch_or) \
    __AQLRT_ATOMIC(space, prefix##_xor, T, fetch_xor) \
    __AQLRT_ATOMIC(space, prefix##_xchg, T, exchange_n) \
    __AQLRT_BUILT_IN T prefix##_inc(volatile space T *address) { return prefix##_add(address, (T)1); } \
    __AQLRT_BUILT_IN T prefix##_dec(volatile space T *address) { return prefix##_sub(address, (T)1); } \
    __AQLRT_BUILT_IN T prefix##_cmpxchg(volatile space T *address, T expected, T value) { \
        __scoped_atomic_compare_exchange_n(address, &expected, value, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED, \
                                           __MEMORY_SCOPE_DEVICE); \
        return expected; \
    }
#define __AQLRT_ATOMICS(space) \
    __AQLRT_ATOMICS_IN(space, atomic, int) __AQLRT_ATOMICS_IN(space, atomic, uint) \
    __AQLRT_ATOMICS_IN(space, atom, int) __AQLRT_ATOMICS_IN(space, atom, uint) \
    __AQLRT_ATOMICS_IN(space, atom, long) __AQLRT_ATOMICS_IN(space, atom, ulong) \
    __AQLRT_BUILT_IN float atomic_xchg(volatile space float *address, float value) { \
        return as_float(atomic_xchg((volatile space int *)address, as_int(value))); \
    }
__AQLRT_ATOMICS(__global)
__AQLRT_ATOMICS(__local)

// Those of OpenCL 2 are clang's own, once the order and the scope that a call leaves out are filled in.
#if __OPENCL_C_VERSION__ >= 200
#define __AQLRT_FIRST_TWO(first, second, ...) first, second
#define __AQLRT_SCOPED(...) __AQLRT_FIRST_TWO(__VA_ARGS__, __OPENCL_MEMORY_SCOPE_DEVICE, )
#define atomic_init(object, ...) __opencl_atomic_init(object, __VA_ARGS__)
#define atomic_load_explicit(object, ...) __opencl_atomic_load(object, __AQLRT_SCOPED(__VA_ARGS__))
#define atomic_load(object) atomic_load_explicit(object, __ATOMIC_SEQ_CST)
#define atomic_store_explicit(object, value, ...) __opencl_atomic_store(object, value, __AQLRT_SCOPED(__VA_ARGS__))
#define atomic_store(object, value) atomic_store_explicit(object, value, __ATOMIC_SEQ_CST)
#define atomic_exchange_explicit(object, value, ...) __opencl_atomic_exchange(object, value, __AQLRT_SCOPED(__VA_ARGS__))
#define atomic_exchange(object, value) atomic_exchange_explicit(object, value, __ATOMIC_SEQ_CST)
#define atomic_fetch_add_explicit(object, value, ...) __opencl_atomic_fetch_add(object, value, __AQLRT_SCOPED(__VA_ARGS__))
#define atomic_fetch_add(object, value) atomic_fetch_add_explicit(object, value, __ATOMIC_SEQ_CST)
#define atomic_fetch_sub_explicit(object, value, ...) __opencl_atomic_fetch_sub(object, value, __AQLRT_SCOPED(__VA_ARGS__))
#define atomic_fetch_sub(object, value) atomic_fetch_sub_explicit(object, value, __ATOMIC_SEQ_CST)
#define atomic_fetch_min_explicit(object, value, ...) __opencl_atomic_fetch_min(object, value, __AQLRT_SCOPED(__VA_ARGS__))
#define atomic_fetch_min(object, value) atomic_fetch_min_explicit(object, value, __ATOMIC_SEQ_CST)
#define atomic_fetch_max_explicit(object, value, ...) __opencl_atomic_fetch_max(object, value, __AQLRT_SCOPED(__VA_ARGS__))
#define atomic_fetch_max(object, value) atomic_fetch_max_explicit(object, value, __ATOMIC_SEQ_CST)
#define atomic_fetch_and_explicit(object, value, ...) __opencl_atomic_fetch_and(object, value, __AQLRT_SCOPED(__VA_ARGS__))
#define atomic_fetch_and(object, value) atomic_fetch_and_explicit(object, value, __ATOMIC_SEQ_CST)
#define atomic_fetch_or_explicit(object, value, ...) __opencl_atomic_fetch_or(object, value, __AQLRT_SCOPED(__VA_ARGS__))
#define atomic_fetch_or(object, value) atomic_fetch_or_explicit(object, value, __ATOMIC_SEQ_CST)
#define atomic_fetch_xor_explicit(object, value, ...) __opencl_atomic_fetch_xor(object, value, __AQLRT_SCOPED(__VA_ARGS__))
#define atomic_fetch_xor(object, value) atomic_fetch_xor_explicit(object, value, __ATOMIC_SEQ_CST)
#define atomic_compare_exchange_strong_explicit(object, expected, value, order, ...) \
    __opencl_atomic_compare_exchange_strong(object, expected, value, order, __AQLRT_SCOPED(__VA_ARGS__))
#define atomic_compare_exchange_strong(object, expected, value) \
    atomic_compare_exchange_strong_explicit(object, expected, value, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)
#define atomic_compare_exchange_weak_explicit(object, expected, value, order, ...) \
    __opencl_atomic_compare_exchange_weak(object, expected, value, order, __AQLRT_SCOPED(__VA_ARGS__))
#define atomic_compare_exchange_weak(object, expected, value) \
    atomic_compare_exchange_weak_explicit(object, expected, value, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)
#endif
