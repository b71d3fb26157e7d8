// One matrix instruction: BUILTIN, with types A and C, and ARGUMENTS. Each lane has 128 bytes for each of A, B and C.

#define VECTOR(type, count) type __attribute__((ext_vector_type(count)))
typedef A Factor;
typedef C Sum;

__attribute__((amdgpu_kernel, visibility("protected"))) void multiply(__attribute__((address_space(1))) char *data) {
  data += 384 * __builtin_amdgcn_workitem_id_x();
  Factor a = *(Factor *)data, b = *(Factor *)(data + 128);
  Sum *c = (Sum *)(data + 256);
  *c = BUILTIN(ARGUMENTS);
}
