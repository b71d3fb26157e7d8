// Each workgroup reverses the sines of its inputs through LDS that the launch allots.

kernel void reverse(global const float *input, global float *output, local float *staging) {
    size_t item = get_local_id(0);
    staging[item] = sin(input[get_global_id(0)]);
    barrier(CLK_LOCAL_MEM_FENCE);
    output[get_global_id(0)] = staging[get_local_size(0) - 1 - item];
}
