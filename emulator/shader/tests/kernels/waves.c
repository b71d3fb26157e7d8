// build: waves.bundle gfx900,gfx90a,gfx942,gfx1032,gfx1100,gfx1201 --compress -mcode-object-version=4 -mllvm -amdgpu-kernarg-preload-count=1 -mllvm -amdgpu-atomic-optimizer-strategy=DPP
// build: waves64.bundle gfx1032,gfx1100,gfx1201 --compress -mcode-object-version=4 -mwavefrontsize64 -mllvm -amdgpu-atomic-optimizer-strategy=DPP

#define KERNEL(name) __attribute__((amdgpu_kernel, visibility("protected"))) void name(GLOBAL unsigned *data)
#define GLOBAL __attribute__((address_space(1)))
#define SHARED static __attribute__((address_space(3), loader_uninitialized))
#define ITEM __builtin_amdgcn_workitem_id_x()

static void barrier(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// For groups of 5 x 3 x 7 in a grid of at most 16 on each axis: counts the visits to each point.
KERNEL(visit) {
  unsigned x = __builtin_amdgcn_workgroup_id_x() * 5 + ITEM;
  unsigned y = __builtin_amdgcn_workgroup_id_y() * 3 + __builtin_amdgcn_workitem_id_y();
  unsigned z = __builtin_amdgcn_workgroup_id_z() * 7 + __builtin_amdgcn_workitem_id_z();
  data[(z * 16 + y) * 16 + x]++;
}

// Sums 1024 values. Waves end as soon as they have no more to add, while others still meet at barriers.
KERNEL(reduce) {
  SHARED unsigned sums[1024];
  sums[ITEM] = data[ITEM];
  for (unsigned half = 512; half; half /= 2) {
    barrier();
    if (ITEM >= half)
      return;
    sums[ITEM] += sums[ITEM + half];
  }
  data[0] = sums[0];
}

// The first of 256 items waits for the last.
KERNEL(spin) {
  if (ITEM == 255)
    __atomic_store_n(data, 1, __ATOMIC_RELEASE);
  __builtin_amdgcn_wave_barrier();
  while (!__atomic_load_n(data, __ATOMIC_ACQUIRE))
    ;
}

// Each item adds its number, which LLVM first sums across the wave with DPP.
KERNEL(add) {
  for (int round = 0; round < 100; round++)
    __scoped_atomic_fetch_add(data, ITEM, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

KERNEL(mark) { data[ITEM] = 0x600dc0de; }

KERNEL(abort) {
  data[0] = 1;
  __asm__ volatile("s_trap 2" ::: "memory");
  data[1] = 1;
}

KERNEL(uninitialised) {
  SHARED volatile unsigned word;
  data[0] = word;
}

// Writes the private array at the index that it is given, then reads it through a flat pointer.
__attribute__((noinline)) static unsigned get(volatile unsigned *pointer) { return *pointer; }

KERNEL(private_array) {
  volatile unsigned array[16];
  int base = (int)data[ITEM] - 8;
  array[base + 8] = ITEM + 100;
  data[ITEM] = get(&array[base + 8]);
}

// As a trap handler: sends the doorbell id and trap id, and goes on after the `s_trap`.
__attribute__((amdgpu_kernel, visibility("protected"))) void handler(void) {
#if defined(__GFX9__) || defined(__GFX10__)
  __asm__("s_mov_b32 ttmp3, exec_lo \n s_sendmsg sendmsg(MSG_GET_DOORBELL) \n"
          "s_mov_b32 ttmp2, exec_lo \n s_mov_b32 exec_lo, ttmp3");
#else
  __asm__("s_sendmsg_rtn_b32 ttmp2, sendmsg(MSG_RTN_GET_DOORBELL)");
#endif
#ifdef __GFX12__
  __asm__("s_lshr_b32 ttmp3, ttmp1, 28");
#else
  __asm__("s_lshr_b32 ttmp3, ttmp1, 16");
#endif
  __asm__("s_lshl_b32 ttmp3, ttmp3, 10 \n s_or_b32 ttmp2, ttmp2, ttmp3 \n s_or_b32 m0, ttmp2, ttmp14 \n"
          "s_sendmsg sendmsg(MSG_INTERRUPT) \n s_add_u32 ttmp0, ttmp0, 4 \n s_rfe_b64 ttmp[0:1]");
}
