// malloc and free, as HIP's headers map them onto the device library.
// build: heap.bundle portable --compress --device-libs
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
using word = unsigned long;

extern "C" __device__ word __ockl_dm_alloc(word bytes);
extern "C" __device__ void __ockl_dm_dealloc(word address);

static __device__ unsigned item() {
  return __builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() + __builtin_amdgcn_workitem_id_x();
}

// Each work-item gets a block, and writes its own number at both ends.
__global__ void take(word *blocks, const word *sizes) {
  unsigned *block = (unsigned *)__ockl_dm_alloc(sizes[item()]);
  if (block) block[0] = block[sizes[item()] / 4 - 1] = item();
  blocks[item()] = (word)block;
}

__global__ void give_back(const word *blocks, const word *sizes, unsigned *sums) {
  unsigned *block = (unsigned *)blocks[item()];
  sums[item()] = block[0] + block[sizes[item()] / 4 - 1];
  __ockl_dm_dealloc((word)block);
}
