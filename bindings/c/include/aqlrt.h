// aqlrt's C API: streams, buffers and launches on AMD GPUs, with nothing but the Linux driver.
// Generated from bindings/c/api/src by `AQLRT_WRITE_HEADER=1 cargo test -p aqlrt-c`. Do not edit.
//
// - A call that can fail returns a status, and aqlrt_last_error() says why. On failure it writes no result.
// - A handle is freed once, with its own function, which takes NULL too. Handles may be freed in any order
//   and at any time: whatever the GPU or another handle still uses lives on until they are done with it.
// - Any thread may use any handle. While a call has a handle through a pointer that is not const, no other
//   thread may use that handle.
// - A pointer must not be NULL unless its description says so. Sizes and offsets count bytes.

#ifndef AQLRT_H
#define AQLRT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A timeout that never ends.
#define AQLRT_FOREVER -1

// The result of a call. Later versions may add values.
typedef enum aqlrt_status {
  // The call did its job.
  AQLRT_STATUS_OK = 0,
  // A pointer is null or a value is out of range.
  AQLRT_STATUS_INVALID_ARGUMENT = 1,
  // The machine has no AMD GPU at all.
  AQLRT_STATUS_NO_GPU = 2,
  // The GPU asked for does not exist or cannot be opened.
  AQLRT_STATUS_UNAVAILABLE = 3,
  // The file is not code for this GPU.
  AQLRT_STATUS_BAD_CODE = 4,
  // No kernel or variable has the name, or several have.
  AQLRT_STATUS_NOT_FOUND = 5,
  // The arguments or the grid do not suit the kernel. The stream is still usable.
  AQLRT_STATUS_LAUNCH_REFUSED = 6,
  // Memory or the driver's queues ran out, or the process is at a limit of the system.
  AQLRT_STATUS_OUT_OF_RESOURCES = 7,
  // The time ran out. The work goes on.
  AQLRT_STATUS_TIMEOUT = 8,
  // A kernel trapped or faulted, or the GPU was reset.
  AQLRT_STATUS_FAULT = 9,
  // The handle was made before a fork, and this is the child.
  AQLRT_STATUS_FORKED = 10,
  // Anything else, such as a driver call that failed.
  AQLRT_STATUS_OTHER = 11,
  // The work, or work that it needs, was on a stream that was cancelled.
  AQLRT_STATUS_CANCELLED = 12,
} aqlrt_status;

// How a parameter is passed.
typedef enum aqlrt_parameter_kind {
  // A scalar, vector or struct: see aqlrt_args_set_value.
  AQLRT_PARAMETER_KIND_VALUE = 0,
  // A pointer: see aqlrt_args_set_buffer.
  AQLRT_PARAMETER_KIND_POINTER = 1,
  // OpenCL's `local` pointer: see aqlrt_args_set_local.
  AQLRT_PARAMETER_KIND_LOCAL = 2,
  // An image, sampler, pipe or queue, which aqlrt cannot make.
  AQLRT_PARAMETER_KIND_OTHER = 3,
} aqlrt_parameter_kind;

// A kernel and its arguments, each checked against the metadata as it is set. The list can be launched
// many times and changed in between, and it keeps its buffers alive.
typedef struct aqlrt_args aqlrt_args;

// Memory that GPUs use. Work on it is ordered across streams, on the GPU.
typedef struct aqlrt_buffer aqlrt_buffer;

// An open GPU.
typedef struct aqlrt_device aqlrt_device;

// The end of some work on a stream, and of all before it.
typedef struct aqlrt_fence aqlrt_fence;

// Launches, copies and fills that were captured. It keeps their kernels, arguments and buffers.
typedef struct aqlrt_graph aqlrt_graph;

// A kernel of a module.
typedef struct aqlrt_kernel aqlrt_kernel;

// Code on a GPU.
typedef struct aqlrt_module aqlrt_module;

// Launches and copies that run in order.
typedef struct aqlrt_stream aqlrt_stream;

// The rows that a pitched copy moves, and where they are in each buffer.
typedef struct aqlrt_rectangle {
  // Where the first row goes.
  size_t destination_offset;
  // From the start of one row of the destination to the start of the next.
  size_t destination_pitch;
  // Where the first row is.
  size_t source_offset;
  // From the start of one row of the source to the start of the next.
  size_t source_pitch;
  // The size of a row.
  size_t width;
  // The number of rows.
  size_t height;
} aqlrt_rectangle;

// What a GPU is.
typedef struct aqlrt_device_info {
  // What code must be built for, such as "gfx942:sramecc+:xnack-". It lives as long as the handle.
  const char *target;
  // The size of its memory.
  uint64_t memory_size;
  // Its compute units.
  uint32_t compute_units;
  // The work-items in its native wave.
  uint32_t wave_size;
  // The most LDS that a workgroup can have.
  uint32_t lds_size;
} aqlrt_device_info;

// The shape of a launch. Fields that are left 0 have defaults.
typedef struct aqlrt_grid {
  // Work-items along each axis; multiply HIP's grid by its block. The last axes may be 0 if unused. If the
  // first is 0, the launch runs nothing.
  uint32_t items[3];
  // The workgroup size along the same axes.
  uint32_t group[3];
  // OpenCL's global offset.
  uint32_t offset[3];
  // Dynamic LDS for each workgroup, as for `extern __shared__`.
  uint32_t lds_size;
  // Stack for each work-item of a kernel that recurses or calls through pointers.
  uint32_t stack_size;
} aqlrt_grid;

// What a kernel needs.
typedef struct aqlrt_kernel_info {
  // Its name in the metadata. It lives as long as the handle.
  const char *name;
  // Its explicit parameters. Hidden ones are filled in by the launch.
  size_t parameter_count;
  // Static LDS per workgroup.
  uint32_t lds_size;
  // Static scratch per work-item.
  uint32_t private_size;
  // Work-items per wave.
  uint32_t wave_size;
  // The most work-items in a workgroup.
  uint32_t max_group_size;
  // The one workgroup size that it works with, or zeroes.
  uint32_t required_group_size[3];
  // The scalar registers that it uses.
  uint32_t sgpr_count;
  // The vector registers that it uses.
  uint32_t vgpr_count;
  // Whether the grid must be a whole number of workgroups.
  bool needs_uniform_groups;
} aqlrt_kernel_info;

// One explicit parameter. Its strings live as long as the kernel's handle.
typedef struct aqlrt_parameter {
  // Its name, or NULL if the compiler did not keep it.
  const char *name;
  // Its type as the source spells it, or NULL.
  const char *type_name;
  // Its offset among the arguments.
  size_t offset;
  // Its size.
  size_t size;
  // How it is passed.
  enum aqlrt_parameter_kind kind;
} aqlrt_parameter;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Makes a list with no argument set.
enum aqlrt_status aqlrt_args_create(const struct aqlrt_kernel *kernel, struct aqlrt_args **out);

// Sets a scalar, vector or struct, which is copied.
enum aqlrt_status aqlrt_args_set_value(struct aqlrt_args *args, size_t index, const void *data, size_t size);

// Sets a pointer to `offset` bytes into a buffer. `writes` says whether the kernel may write there, which
// decides what the launch waits for on other streams.
enum aqlrt_status aqlrt_args_set_buffer(struct aqlrt_args *args,
                                        size_t index,
                                        const struct aqlrt_buffer *buffer,
                                        size_t offset,
                                        bool writes);

// Sets a pointer that is not tracked, such as 0. The caller keeps the memory there alive and orders its uses.
enum aqlrt_status aqlrt_args_set_address(struct aqlrt_args *args, size_t index, uint64_t address);

// Sets OpenCL's `local` pointer to this much LDS.
enum aqlrt_status aqlrt_args_set_local(struct aqlrt_args *args, size_t index, uint32_t size);

// Sets every argument from one block in which each lies at its offset. List the buffers that it points to
// with aqlrt_args_add_use.
enum aqlrt_status aqlrt_args_set_packed(struct aqlrt_args *args, const void *data, size_t size);

// Names a buffer that the kernel reaches through a pointer inside a value or another buffer. The buffer is kept
// alive, and launches are ordered with its other uses.
enum aqlrt_status aqlrt_args_add_use(struct aqlrt_args *args,
                                     const struct aqlrt_buffer *buffer,
                                     bool writes);

// Frees the handle.
void aqlrt_args_free(struct aqlrt_args *args);

// Makes a buffer of zeroes on the stream's GPU.
enum aqlrt_status aqlrt_buffer_create(struct aqlrt_stream *stream, size_t size, struct aqlrt_buffer **out);

// Makes a buffer on the stream's GPU that holds whatever was in its memory. It queues no work.
enum aqlrt_status aqlrt_buffer_create_unzeroed(struct aqlrt_stream *stream,
                                               size_t size,
                                               struct aqlrt_buffer **out);

// Makes a buffer of zeroes in host memory, which every GPU's kernels and copies use directly. See aqlrt_buffer_host_pointer.
enum aqlrt_status aqlrt_buffer_create_pinned(const struct aqlrt_device *device,
                                             size_t size,
                                             struct aqlrt_buffer **out);

// Makes an empty buffer that aqlrt_buffer_resize can grow to `max_size` without moving it. Until then it reserves
// addresses and no memory, so the limit may be far above the GPU's memory.
enum aqlrt_status aqlrt_buffer_create_growable(const struct aqlrt_device *device,
                                               size_t max_size,
                                               struct aqlrt_buffer **out);

// Makes a buffer over this GPU's memory from hipMalloc; see aqlrt_serve_hip. Wait for HIP's work on it before aqlrt uses it.
// `release`, which may be NULL, is called once, on any thread, when aqlrt is done with the memory or this call fails.
enum aqlrt_status aqlrt_buffer_adopt(const struct aqlrt_device *device,
                                     void *data,
                                     size_t size,
                                     void (*release)(void *context),
                                     void *context,
                                     struct aqlrt_buffer **out);

// Keeps the first `size` bytes in the buffer, and gives the rest as another, with no copy. Work on one then does not
// wait for work on the other. A buffer that is growable, or that an argument list or a graph holds, cannot be split.
enum aqlrt_status aqlrt_buffer_split(struct aqlrt_buffer *buffer,
                                     size_t size,
                                     struct aqlrt_buffer **out);

// Changes the size of a growable buffer without moving it. New bytes are zero. It does not wait for the GPU. An
// argument that was set earlier still covers only the size that the buffer had then.
enum aqlrt_status aqlrt_buffer_resize(struct aqlrt_stream *stream,
                                      struct aqlrt_buffer *buffer,
                                      size_t size);

// Gives back the memory past the end of a growable buffer. It waits for the work that uses the buffer.
enum aqlrt_status aqlrt_buffer_shrink_to_fit(struct aqlrt_buffer *buffer);

// The buffer's size, or 0 for NULL.
size_t aqlrt_buffer_size(const struct aqlrt_buffer *buffer);

// The address at which kernels see the buffer, or 0 for NULL. See aqlrt_args_add_use.
uint64_t aqlrt_buffer_address(const struct aqlrt_buffer *buffer);

// Gives the host's pointer to a pinned buffer, once the work that writes it has finished. With `writes`, it also
// waits for the work that reads it. The pointer never changes, but ask again after queuing more work on the buffer.
enum aqlrt_status aqlrt_buffer_host_pointer(const struct aqlrt_buffer *buffer,
                                            bool writes,
                                            void **out);

// Gives the GPU's pointer to a buffer for HIP or one of ROCm's libraries; see aqlrt_serve_hip. It waits as
// aqlrt_buffer_host_pointer does. Wait for the library's work before the buffer is used again or freed.
enum aqlrt_status aqlrt_buffer_lend(struct aqlrt_buffer *buffer, bool writes, void **out);

// Frees the handle. It does not block.
void aqlrt_buffer_free(struct aqlrt_buffer *buffer);

// Copies into a buffer. `data` may be reused once the call returns.
enum aqlrt_status aqlrt_buffer_write(struct aqlrt_stream *stream,
                                     struct aqlrt_buffer *buffer,
                                     size_t offset,
                                     const void *data,
                                     size_t size);

// Copies out of a buffer, once the work that writes it has finished. If that work faulted, the call fails
// and leaves unspecified bytes in `data`.
enum aqlrt_status aqlrt_buffer_read(struct aqlrt_stream *stream,
                                    const struct aqlrt_buffer *buffer,
                                    size_t offset,
                                    void *data,
                                    size_t size);

// Queues a copy between two different buffers, in the host or on any GPUs of one machine.
enum aqlrt_status aqlrt_buffer_copy(struct aqlrt_stream *stream,
                                    struct aqlrt_buffer *destination,
                                    size_t destination_offset,
                                    const struct aqlrt_buffer *source,
                                    size_t source_offset,
                                    size_t size);

// Queues a copy within one buffer. The two ranges may overlap, as with memmove.
enum aqlrt_status aqlrt_buffer_copy_within(struct aqlrt_stream *stream,
                                           struct aqlrt_buffer *buffer,
                                           size_t destination_offset,
                                           size_t source_offset,
                                           size_t size);

// Queues a copy of rows between two different buffers.
enum aqlrt_status aqlrt_buffer_copy_pitched(struct aqlrt_stream *stream,
                                            struct aqlrt_buffer *destination,
                                            const struct aqlrt_buffer *source,
                                            const struct aqlrt_rectangle *rectangle);

// Queues a fill of `size` bytes with a pattern whose size divides `size`. `pattern` may be reused once the call returns.
enum aqlrt_status aqlrt_buffer_fill(struct aqlrt_stream *stream,
                                    struct aqlrt_buffer *buffer,
                                    size_t offset,
                                    size_t size,
                                    const void *pattern,
                                    size_t pattern_size);

// Counts the GPUs that have an index: this machine's, or those that AQLRT_EMULATE lists. It may be 0.
enum aqlrt_status aqlrt_device_count(size_t *out);

// Opens a GPU by index. It never falls back to a software GPU.
enum aqlrt_status aqlrt_device_open(size_t index, struct aqlrt_device **out);

// Makes a software GPU, such as "gfx1100", on a machine of its own.
enum aqlrt_status aqlrt_device_emulated(const char *target, struct aqlrt_device **out);

// Has HIP, ROCm's libraries and any other user of HSA run on this library's runtime, so that they see the same memory. Call
// it before HIP is loaded. A program that already loads aqlrt's libhsa-runtime64.so.1 needs this call only if it links
// this library statically.
enum aqlrt_status aqlrt_serve_hip(void);

// Describes a GPU.
enum aqlrt_status aqlrt_device_describe(const struct aqlrt_device *device, struct aqlrt_device_info *out);

// Frees the handle.
void aqlrt_device_free(struct aqlrt_device *device);

// Makes a stream record its launches, copies, fills and replays, and run none of them. Meanwhile, reading, waiting and
// resizing are refused. A buffer that is created meanwhile is zeroed in each replay, and a write
// saves its data for the replays.
enum aqlrt_status aqlrt_stream_begin_capture(struct aqlrt_stream *stream);

// Ends the capture and gives what the stream has recorded. Later work on the stream runs as usual.
enum aqlrt_status aqlrt_stream_end_capture(struct aqlrt_stream *stream, struct aqlrt_graph **out);

// Queues all of a graph's work behind one doorbell. `fence` may be NULL. The rule of aqlrt_stream_launch holds for each launch.
enum aqlrt_status aqlrt_stream_replay(struct aqlrt_stream *stream,
                                      struct aqlrt_graph *graph,
                                      struct aqlrt_fence **fence);

// The number of launches in a graph, or 0 for NULL.
size_t aqlrt_graph_launch_count(const struct aqlrt_graph *graph);

// Changes the arguments or the grid of a launch in a graph. `index` counts only launches, and the kernel stays the same.
// Pass NULL for the one to keep. The next replay first waits for the previous replay to finish.
enum aqlrt_status aqlrt_graph_set_launch(struct aqlrt_graph *graph,
                                         size_t index,
                                         const struct aqlrt_args *args,
                                         const struct aqlrt_grid *grid);

// Frees the handle. It does not block.
void aqlrt_graph_free(struct aqlrt_graph *graph);

// Finds a kernel by its name or, for C++, its demangled name.
enum aqlrt_status aqlrt_kernel_find(const struct aqlrt_module *module,
                                    const char *name,
                                    struct aqlrt_kernel **out);

// Describes a kernel.
enum aqlrt_status aqlrt_kernel_describe(const struct aqlrt_kernel *kernel, struct aqlrt_kernel_info *out);

// Describes one of a kernel's parameters.
enum aqlrt_status aqlrt_kernel_parameter(const struct aqlrt_kernel *kernel,
                                         size_t index,
                                         struct aqlrt_parameter *out);

// Gives the most workgroups that aqlrt_stream_launch_cooperative accepts for a kernel, if they have the size, LDS and
// stack of those of `grid`.
enum aqlrt_status aqlrt_kernel_resident_groups(const struct aqlrt_kernel *kernel,
                                               const struct aqlrt_grid *grid,
                                               uint32_t *out);

// Frees the handle.
void aqlrt_kernel_free(struct aqlrt_kernel *kernel);

// Loads the best code for the GPU from a code object, an offload bundle or binary, or a HIP program or
// library. `data` may be reused once the call returns. If the code has constructors they run now, and its
// destructors run when it is unloaded.
enum aqlrt_status aqlrt_module_load(const struct aqlrt_device *device,
                                    const void *data,
                                    size_t size,
                                    struct aqlrt_module **out);

// Counts the module's kernels.
enum aqlrt_status aqlrt_module_kernel_count(const struct aqlrt_module *module, size_t *out);

// Gives the name of a kernel, which lives as long as the handle.
enum aqlrt_status aqlrt_module_kernel_name(const struct aqlrt_module *module, size_t index, const char **out);

// Gives the size of a device variable.
enum aqlrt_status aqlrt_module_variable_size(const struct aqlrt_module *module,
                                             const char *name,
                                             size_t *out);

// Reads a whole device variable, once the module's launches have finished.
enum aqlrt_status aqlrt_module_variable_read(const struct aqlrt_module *module,
                                             const char *name,
                                             void *data,
                                             size_t size);

// Replaces a whole device variable, once the module's launches have finished.
enum aqlrt_status aqlrt_module_variable_write(const struct aqlrt_module *module,
                                              const char *name,
                                              const void *data,
                                              size_t size);

// Frees the handle.
void aqlrt_module_free(struct aqlrt_module *module);

// The message of this thread's last failed call, with its cause and cure. It lasts until the next failure.
const char *aqlrt_last_error(void);

// The library's version, such as "0.1.0".
const char *aqlrt_version(void);

// Makes a stream. An idle one is cheap, and a program may have thousands.
enum aqlrt_status aqlrt_stream_create(const struct aqlrt_device *device, struct aqlrt_stream **out);

// Makes a stream for copies and fills alone, which overlap with kernels. It runs on a copy engine if one is free.
enum aqlrt_status aqlrt_stream_create_for_copies(const struct aqlrt_device *device,
                                                 struct aqlrt_stream **out);

// Checks and queues a launch. `fence` may be NULL; then the call allocates nothing.
//
// The kernel must touch only the buffers in `args`, within their sizes, and write only those set with `writes`.
enum aqlrt_status aqlrt_stream_launch(struct aqlrt_stream *stream,
                                      const struct aqlrt_args *args,
                                      const struct aqlrt_grid *grid,
                                      struct aqlrt_fence **fence);

// As aqlrt_stream_launch, but all workgroups run at once, so that they can wait for each other, as with HIP's
// `grid.sync()`. aqlrt_kernel_resident_groups says how many there may be. Such a launch allocates memory, and
// cannot be captured into a graph.
enum aqlrt_status aqlrt_stream_launch_cooperative(struct aqlrt_stream *stream,
                                                  const struct aqlrt_args *args,
                                                  const struct aqlrt_grid *grid,
                                                  struct aqlrt_fence **fence);

// Gives the fence of all the stream's work so far.
enum aqlrt_status aqlrt_stream_fence(struct aqlrt_stream *stream, struct aqlrt_fence **out);

// As aqlrt_stream_fence, and the GPU records the time at which it reaches the fence. See aqlrt_fence_elapsed.
enum aqlrt_status aqlrt_stream_timed_fence(struct aqlrt_stream *stream, struct aqlrt_fence **out);

// Makes the stream's later work wait for a fence. Only work that shares no buffer needs this.
enum aqlrt_status aqlrt_stream_wait_for(struct aqlrt_stream *stream, const struct aqlrt_fence *fence);

// Blocks until all the stream's work has finished.
enum aqlrt_status aqlrt_stream_synchronize(struct aqlrt_stream *stream);

// Ends whatever the stream is running, an endless kernel too, and drops the rest of its work. The stream accepts no more
// work. While another thread is using the stream, call aqlrt_fence_cancel_stream.
enum aqlrt_status aqlrt_stream_cancel(struct aqlrt_stream *stream);

// Frees the handle. It does not block, and the work still runs.
void aqlrt_stream_free(struct aqlrt_stream *stream);

// Blocks until the work has finished, for at most `timeout_ns` nanoseconds. 0 checks without waiting, and a
// negative number such as AQLRT_FOREVER sets no limit.
enum aqlrt_status aqlrt_fence_wait(const struct aqlrt_fence *fence, int64_t timeout_ns);

// Gives the nanoseconds from one timed fence to a later one, of any streams. It waits for both.
enum aqlrt_status aqlrt_fence_elapsed(const struct aqlrt_fence *start,
                                      const struct aqlrt_fence *end,
                                      uint64_t *out);

// Does what aqlrt_stream_cancel does to the fence's stream. Any thread may call this, also while another waits for that stream.
enum aqlrt_status aqlrt_fence_cancel_stream(const struct aqlrt_fence *fence);

// Frees the handle.
void aqlrt_fence_free(struct aqlrt_fence *fence);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* AQLRT_H */
