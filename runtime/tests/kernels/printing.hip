// HIP's printf in both forms, assert, and a service that the runtime lacks. The declarations are those of
// the device library, which stands in for HIP's headers.
// build: printing.bundle portable --compress --device-libs
// build: printing-buffered.bundle portable --compress --device-libs -mprintf-kind=buffered
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
using word = unsigned long;

extern "C" {
__device__ int printf(const char *, ...);
__device__ word __ockl_fprintf_stderr_begin();
__device__ word __ockl_fprintf_append_string_n(word message, const char *text, word length, unsigned is_last);
__device__ void __ockl_multi_grid_sync();

__global__ void greet(int number, double real) {
  printf("%s %u of a message that is longer than one packet: %d %.3f\n", "item", __builtin_amdgcn_workitem_id_x(),
         number, real);
}

// What HIP's assert expands to.
__global__ void check(int condition) {
  if (condition) return;
  const char text[] = "Device-side assertion `condition' failed.\n";
  __ockl_fprintf_append_string_n(__ockl_fprintf_stderr_begin(), text, sizeof text, 1);
  __builtin_trap();
}

__global__ void cooperate() { __ockl_multi_grid_sync(); }
}
