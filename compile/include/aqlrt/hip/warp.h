// Barriers, votes and shuffles.
//
// HIP's warp is the wave. CUDA programs count on 32 lanes, so for them a wave of 64 is two warps.
#pragma once
#pragma clang system_header

#ifdef __AQLRT_CUDA
static constexpr int warpSize = 32;
typedef unsigned __aqlrt_mask;
#else
static constexpr int warpSize = __AQLRT_WAVE_SIZE;
typedef unsigned long long __aqlrt_mask;
#endif

__AQLRT_INLINE unsigned __lane_id() { return __aqlrt_lane() % warpSize; }

__AQLRT_INLINE void __syncthreads() { __aqlrt_group_barrier(); }

__AQLRT_FUNCTION int __syncthreads_count(int predicate) {
    __shared__ int count;
    if ((threadIdx.x | threadIdx.y | threadIdx.z) == 0)
        count = 0;
    __syncthreads();
    if (predicate)
        atomicAdd_block(&count, 1);
    __syncthreads();
    int result = count;
    // The next call must not clear it while another wave has yet to read it.
    __syncthreads();
    return result;
}

__AQLRT_INLINE int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }
__AQLRT_INLINE int __syncthreads_and(int predicate) { return __syncthreads_count(!predicate) == 0; }

__AQLRT_INLINE void __syncwarp(__aqlrt_mask = ~0ull) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

__AQLRT_INLINE __aqlrt_mask __ballot(int predicate) { return __aqlrt_ballot(predicate) >> (__aqlrt_lane() - __lane_id()); }
__AQLRT_INLINE __aqlrt_mask __activemask() { return __ballot(1); }
__AQLRT_INLINE int __any(int predicate) { return __ballot(predicate) != 0; }
__AQLRT_INLINE int __all(int predicate) { return __ballot(!predicate) == 0; }

namespace __aqlrt {
template <class T> __AQLRT_INLINE auto read_lane(T given, unsigned lane) {
    // As in CUDA, a type narrower than an int is promoted, but for the 16-bit floats.
    auto value = [&] { if constexpr (__is_integral(T)) return +given; else return given; }();
    int words[(sizeof value + 3) / 4] = {};
    __builtin_memcpy(words, &value, sizeof value);
    for (int &word : words)
        word = __aqlrt_read_lane(word, lane);
    __builtin_memcpy(&value, words, sizeof value);
    return value;
}

template <class Mask> __AQLRT_INLINE __aqlrt_mask lanes_of(Mask mask) {
    static_assert(sizeof(Mask) * 8 >= warpSize || __is_signed(Mask),
                  "a warp of this GPU has 64 lanes and this mask has 32 bits; pass a 64-bit mask, or compile the source "
                  "as CUDA, whose warps always have 32 lanes");
    return mask;
}
} // namespace __aqlrt

// `width` is a power of two, which cuts the warp into parts that shuffle on their own.
template <class T> __AQLRT_INLINE auto __shfl(T value, int source, int width = warpSize) {
    return __aqlrt::read_lane(value, (__aqlrt_lane() & -width) + (source & (width - 1)));
}

template <class T> __AQLRT_INLINE auto __shfl_up(T value, unsigned delta, int width = warpSize) {
    unsigned lane = __aqlrt_lane();
    return __aqlrt::read_lane(value, delta <= (lane & (width - 1)) ? lane - delta : lane);
}

template <class T> __AQLRT_INLINE auto __shfl_down(T value, unsigned delta, int width = warpSize) {
    unsigned lane = __aqlrt_lane();
    return __aqlrt::read_lane(value, delta < width - (lane & (width - 1)) ? lane + delta : lane);
}

template <class T> __AQLRT_INLINE auto __shfl_xor(T value, int flipped, int width = warpSize) {
    unsigned lane = __aqlrt_lane(), source = lane ^ (flipped & (warpSize - 1));
    return __aqlrt::read_lane(value, source < (lane & -width) + width ? source : lane);
}

// The lanes of a wave run in step, so a mask only selects whose votes count.
#define __AQLRT_SYNCED(shuffle) \
    template <class Mask, class T> __AQLRT_INLINE auto shuffle##_sync(Mask mask, T value, int operand, int width = warpSize) { \
        __aqlrt::lanes_of(mask); \
        return shuffle(value, operand, width); \
    }
__AQLRT_SYNCED(__shfl)
__AQLRT_SYNCED(__shfl_up)
__AQLRT_SYNCED(__shfl_down)
__AQLRT_SYNCED(__shfl_xor)

template <class Mask> __AQLRT_INLINE __aqlrt_mask __ballot_sync(Mask mask, int predicate) {
    return __ballot(predicate) & __aqlrt::lanes_of(mask);
}
template <class Mask> __AQLRT_INLINE int __any_sync(Mask mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
template <class Mask> __AQLRT_INLINE int __all_sync(Mask mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }
