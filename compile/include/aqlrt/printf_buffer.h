// LLVM turns a printf of C or OpenCL C into stores to the room that this gives, or null if the buffer is full.
// The buffer starts with the bytes used and its capacity, as ROCclr's `PrintfDbg` has it.
#pragma once
#pragma clang system_header
#include "base.h"

// Those calls have no line, and LLVM crashes if it inlines lines into such a call.
__attribute__((visibility("hidden"), nodebug)) __AQLRT_GLOBAL char *__printf_alloc(unsigned size) {
    __AQLRT_GLOBAL unsigned *header = (__AQLRT_GLOBAL unsigned *)__AQLRT_HIDDEN(unsigned long, 72);
    unsigned used = __scoped_atomic_load_n(header, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
    do {
        if (used + size + 8 > header[1])
            return 0;
    } while (!__scoped_atomic_compare_exchange_n(header, &used, used + size, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                                 __MEMORY_SCOPE_DEVICE));
    return (__AQLRT_GLOBAL char *)(header + 2) + used;
}
