// Kernels that mostly move memory, for scripts/bench-emulator. Each works on `side` by `side` numbers.

#define TILE 16
#define RADIUS 9

kernel void matmul(global float *out, global const float *a, global const float *b, int side) {
  local float left[TILE][TILE], right[TILE][TILE];
  int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
  float sum = 0;
  for (int start = 0; start < side; start += TILE) {
    left[y][x] = a[row * side + start + x];
    right[y][x] = b[(start + y) * side + column];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < TILE; k++)
      sum += left[y][k] * right[k][x];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  out[row * side + column] = sum;
}

// A 19 by 19 filter that repeats the pixels at the image's edges.
kernel void stencil(global float *out, global const float *image, global const float *weights, int side) {
  int x = get_global_id(0), y = get_global_id(1);
  float sum = 0;
  for (int dy = -RADIUS; dy <= RADIUS; dy++)
    for (int dx = -RADIUS; dx <= RADIUS; dx++) {
      int row = clamp(y + dy, 0, side - 1), column = clamp(x + dx, 0, side - 1);
      sum += image[row * side + column] * weights[(dy + RADIUS) * (2 * RADIUS + 1) + dx + RADIUS];
    }
  out[y * side + x] = sum;
}
