// Atomics, which order nothing by themselves, and fences.
#pragma once
#pragma clang system_header

namespace __aqlrt {
template <unsigned size> struct bits_of;
template <> struct bits_of<2> { using type = uint16_t; };
template <> struct bits_of<4> { using type = uint32_t; };
template <> struct bits_of<8> { using type = uint64_t; };

// It compares bits, so a NaN matches itself.
template <int scope, class T> __AQLRT_INLINE T compare_and_swap(T *address, T expected, T value) {
    using Bits = typename bits_of<sizeof(T)>::type;
    Bits found = __builtin_bit_cast(Bits, expected);
    __hip_atomic_compare_exchange_strong((Bits *)address, &found, __builtin_bit_cast(Bits, value), __ATOMIC_RELAXED,
                                         __ATOMIC_RELAXED, scope);
    return __builtin_bit_cast(T, found);
}

// For what the hardware has no instruction for.
template <int scope, class T, class F> __AQLRT_INLINE T update(T *address, F change) {
    using Bits = typename bits_of<sizeof(T)>::type;
    Bits found = __hip_atomic_load((Bits *)address, __ATOMIC_RELAXED, scope);
    while (!__hip_atomic_compare_exchange_weak((Bits *)address, &found,
                                               __builtin_bit_cast(Bits, T(change(__builtin_bit_cast(T, found)))),
                                               __ATOMIC_RELAXED, __ATOMIC_RELAXED, scope)) {}
    return __builtin_bit_cast(T, found);
}
} // namespace __aqlrt

// They are templates, so that a program's own overload, such as `atomicMax` of floats, is preferred.
#define __AQLRT_ATOMIC(name, scope, instruction, has_instruction, result) \
    template <class T> __AQLRT_INLINE T name(T *address, __aqlrt::same<T> value) { \
        if constexpr (has_instruction) return __hip_atomic_##instruction(address, value, __ATOMIC_RELAXED, scope); \
        else return __aqlrt::update<scope>(address, [=](T old) { return result; }); \
    }

#define __AQLRT_ATOMICS(suffix, scope, scope_name) \
    __AQLRT_ATOMIC(atomicAdd##suffix, scope, fetch_add, __is_arithmetic(T), old + value) \
    __AQLRT_ATOMIC(atomicSub##suffix, scope, fetch_sub, __is_integral(T), old - value) \
    __AQLRT_ATOMIC(atomicMin##suffix, scope, fetch_min, __is_integral(T), value < old ? value : old) \
    __AQLRT_ATOMIC(atomicMax##suffix, scope, fetch_max, __is_integral(T), value > old ? value : old) \
    __AQLRT_ATOMIC(atomicAnd##suffix, scope, fetch_and, __is_integral(T), old & value) \
    __AQLRT_ATOMIC(atomicOr##suffix, scope, fetch_or, __is_integral(T), old | value) \
    __AQLRT_ATOMIC(atomicXor##suffix, scope, fetch_xor, __is_integral(T), old ^ value) \
    __AQLRT_ATOMIC(atomicExch##suffix, scope, exchange, __is_arithmetic(T), value) \
    template <class T> __AQLRT_INLINE T atomicCAS##suffix(T *address, __aqlrt::same<T> expected, __aqlrt::same<T> value) { \
        return __aqlrt::compare_and_swap<scope>(address, expected, value); \
    } \
    __AQLRT_INLINE unsigned atomicInc##suffix(unsigned *address, unsigned last) { \
        return __builtin_amdgcn_atomic_inc32(address, last, __ATOMIC_RELAXED, scope_name); \
    } \
    __AQLRT_INLINE unsigned atomicDec##suffix(unsigned *address, unsigned last) { \
        return __builtin_amdgcn_atomic_dec32(address, last, __ATOMIC_RELAXED, scope_name); \
    }
__AQLRT_ATOMICS(, __HIP_MEMORY_SCOPE_AGENT, "agent")
__AQLRT_ATOMICS(_block, __HIP_MEMORY_SCOPE_WORKGROUP, "workgroup")
__AQLRT_ATOMICS(_system, __HIP_MEMORY_SCOPE_SYSTEM, "")

__AQLRT_INLINE void __threadfence_block() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"); }
__AQLRT_INLINE void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
__AQLRT_INLINE void __threadfence_system() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, ""); }
