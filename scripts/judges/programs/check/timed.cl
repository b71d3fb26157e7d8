// Correct kernels whose cost is measured with and without checks. Each works on `side` by `side` numbers.
// The matrix product is that of emulator/benches/programs/memory.cl.

kernel void stencil(global float *out, global const float *a, global const float *b, int side) {
  int x = get_global_id(0), y = get_global_id(1), at = y * side + x;
  if (x > 0 && y > 0 && x < side - 1 && y < side - 1)
    out[at] = 0.25f * (a[at - 1] + a[at + 1] + a[at - side] + a[at + side]) - b[at];
}

kernel void stream(global float *out, global const float *a, global const float *b, int side) {
  int at = get_global_id(0);
  out[at] = a[at] + 3 * b[at];
}
