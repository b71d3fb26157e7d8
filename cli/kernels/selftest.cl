// The kernels of `aqlrt selftest`.
// build: selftest.bundle portable --compress -w -s

kernel void add(global const uint *a, global const uint *b, global uint *sum) {
    size_t item = get_global_id(0);
    sum[item] = a[item] + b[item];
}

// Each work-item writes where it finds itself, which the library works out from the hidden arguments.
kernel void locate(global uint *places) {
    global uint *place = places + 11 * get_global_linear_id();
    for (uint axis = 0; axis < 3; axis++) {
        place[axis] = get_global_id(axis);
        place[3 + axis] = get_local_size(axis);
        place[6 + axis] = get_num_groups(axis);
    }
    place[9] = get_work_dim();
    place[10] = get_global_size(0);
}

// Reverses each workgroup's inputs through static LDS, and sums them in dynamic LDS.
kernel void reverse_and_sum(global const uint *input, global uint *output, local uint *partial) {
    local uint copy[256];
    size_t item = get_local_id(0);
    copy[item] = partial[item] = input[get_global_id(0)];
    for (size_t stride = 128; stride > 0; stride /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < stride)
            partial[item] += partial[item + stride];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    output[get_global_id(0)] = copy[255 - item] + partial[0];
}

kernel void count(global uint *total) { atomic_add(total, (uint)get_global_id(0)); }

// The second needs more scratch than the first, so the queue's has to grow.
#define SPILL(name, words)                                   \
    kernel void name(global uint *output) {                  \
        volatile uint array[words];                          \
        uint item = get_global_id(0);                        \
        for (uint index = 0; index < words; index++)         \
            array[index] = item * words + index;             \
        output[item] = array[item % words];                  \
    }
SPILL(spill_16, 16)
SPILL(spill_200, 200)

kernel void print_buffered(int number) { printf("buffered %d\n", number); }

ulong __ockl_printf_begin(ulong version);
ulong __ockl_printf_append_string_n(ulong message, const char *text, ulong length, uint is_last);

// What HIP's printf expands to.
kernel void print_by_hostcall(global const char *text, ulong length) {
    __ockl_printf_append_string_n(__ockl_printf_begin(0), text, length, 1);
}

kernel void trap(void) { __builtin_trap(); }

kernel void store(global uint *place) { *place = 1; }
