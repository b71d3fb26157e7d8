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

// The sizes of a hand-over, as in `steps/stamps.rs`.
#define STAMPS 512
#define GROUP 64

kernel void write_stamps(global uint *stamps, uint first) {
    uint index = __builtin_amdgcn_workgroup_id_x() * GROUP + __builtin_amdgcn_workitem_id_x();
    stamps[index] = first + index;
}

// Several workgroups read each part, so that some of them run on another compute unit or XCD than its writer did.
// Each also reads its first word at a uniform address, which goes through the scalar cache.
kernel void read_stamps(global const uint *restrict stamps, global uint *restrict log, uint start) {
    uint group = __builtin_amdgcn_workgroup_id_x(), item = __builtin_amdgcn_workitem_id_x();
    uint parts = STAMPS / GROUP;
    global const uint *part = stamps + (group + group / parts) % parts * GROUP;
    global uint *seen = log + start + group * (GROUP + 1);
    seen[item] = part[item];
    seen[GROUP] = part[0];
}

// Notes a value, with the low halves of the addresses of the launch's packet, arguments and signal.
kernel void note(global uint4 *log, uint position, uint value) {
    constant uint *packet = (constant uint *)__builtin_amdgcn_dispatch_ptr();
    log[position] = (uint4)(value, (uint)(ulong)packet, packet[10], packet[14]);
}

typedef struct {
    uint words[750];
} Ballast;

// As `note`, of the sum of a word from each cache line of the arguments.
kernel void note_sum(global uint4 *log, uint position, Ballast ballast) {
    uint sum = 0;
#pragma unroll
    for (uint index = 0; index < 750; index += 16)
        sum += ballast.words[index];
    log[position] = (uint4)(sum, 0, (uint)(ulong)__builtin_amdgcn_kernarg_segment_ptr(), 0);
}

// Counts its laps for the host until the gate opens. The sums in LDS have to outlast every preemption.
kernel void stay_busy(global uint *gate, global uint *laps, global uint *sums, uint step) {
    volatile local uint running[GROUP];
    uint item = __builtin_amdgcn_workitem_id_x(), lap = 0, is_open;
    running[item] = 0;
    do {
        running[item] += step + item;
        __scoped_atomic_store_n(laps, ++lap, __ATOMIC_RELAXED, __MEMORY_SCOPE_SYSTEM);
        is_open = __scoped_atomic_load_n(gate, __ATOMIC_RELAXED, __MEMORY_SCOPE_SYSTEM);
    } while (!is_open);
    sums[2 * item] = lap;
    sums[2 * item + 1] = running[item];
}

void __ockl_grid_sync(void);

// Each round moves every value on by one workgroup, and adds 1.
kernel void rotate_groups(global uint *values, uint rounds) {
    size_t item = get_global_id(0);
    for (uint round = 0; round < rounds; round++) {
        uint next = values[(item + GROUP) % get_global_size(0)];
        __ockl_grid_sync();
        values[item] = next + 1;
        __ockl_grid_sync();
    }
}

#ifndef __gfx9_4_generic__
float4 __ockl_image_load_2D(constant uint *image, int2 place);
float4 __ockl_image_load_3D(constant uint *image, int4 place);
float4 __ockl_image_load_1Da(constant uint *image, int2 place);
float4 __ockl_image_load_2Da(constant uint *image, int4 place);

// Reads each texel of an image of words. Its kind is in the last four bits of the descriptor's fourth word.
kernel void read_texels(constant uint *image, global uint *texels) {
    int4 place = (int4)(get_global_id(0), get_global_id(1), get_global_id(2), 0);
    uint kind = image[3] >> 28;
    float4 texel = kind == 9    ? __ockl_image_load_2D(image, place.xy)
                   : kind == 10 ? __ockl_image_load_3D(image, place)
                   : kind == 12 ? __ockl_image_load_1Da(image, place.xz)
                                : __ockl_image_load_2Da(image, place);
    texels[get_global_linear_id()] = as_uint(texel.x);
}
#endif
