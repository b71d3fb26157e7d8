// A kernel that keeps its stream busy for as long as the flag is zero, so that the work behind it stays pending.
__gpu_kernel void hold(const unsigned *flag) {
  while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) __builtin_amdgcn_s_sleep(127);
}
