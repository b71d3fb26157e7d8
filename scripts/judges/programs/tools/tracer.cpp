// A tool that prints the program's calls and packets. `entries.h` lists every entry of the header's tables.
#define AMD_INTERNAL_BUILD
#include <hsa/hsa_api_trace.h>
#include <stdio.h>

static HsaApiTableContainer saved;
static thread_local int depth;

// ROCr makes some of its own calls through the tables, so only the outermost call is printed.
template <int, class Function> struct Hook;
template <int Number, class Result, class... Parameters> struct Hook<Number, Result (*)(Parameters...)> {
  static inline Result (*next)(Parameters...);
  static inline const char *name;
  static Result call(Parameters... arguments) {
    struct Inside {
      Inside() { depth++; }
      ~Inside() { depth--; }
    } inside;
    if (depth == 1) printf("call %s\n", name);
    return next(arguments...);
  }
};

template <int Number, class Function> static void hook(Function &entry, const char *name) {
  Hook<Number, Function>::next = entry;
  Hook<Number, Function>::name = name;
  entry = Hook<Number, Function>::call;
}

static void on_marker(const amd_aql_intercept_marker_t *marker, hsa_queue_t *queue, uint64_t next) {
  // The packet that follows is not yet visible to the GPU.
  uint16_t header = ((const hsa_barrier_and_packet_t *)queue->base_address)[next % queue->size].header;
  printf("marker %lu before a slot of type %u\n", marker->user_data[0], header & 0xFF);
}

// Puts a marker before each packet, and a barrier after it.
static void surround(const void *packets, uint64_t count, uint64_t index, void *,
                     hsa_amd_queue_intercept_packet_writer write) {
  for (uint64_t i = 0; i < count; i++) {
    union {
      amd_aql_intercept_marker_t marker;
      hsa_barrier_and_packet_t packet;
    } three[3] = {};
    three[0].marker = {.format = AMD_AQL_FORMAT_INTERCEPT_MARKER, .callback = on_marker, .user_data = {index + i}};
    three[1].packet = ((const hsa_barrier_and_packet_t *)packets)[i];
    three[2].packet = {.header = HSA_PACKET_TYPE_BARRIER_AND};
    write(three, 3);
  }
}

static void show(const void *packets, uint64_t count, uint64_t index, void *label,
                 hsa_amd_queue_intercept_packet_writer write) {
  for (auto *packet = (const hsa_kernel_dispatch_packet_t *)packets, *end = packet + count; packet < end; packet++) {
    bool is_dispatch = (packet->header & 0xFF) == HSA_PACKET_TYPE_KERNEL_DISPATCH;
    printf("%s: header %#x, grid %u\n", (char *)label, packet->header, is_dispatch ? packet->grid_size_x : 0);
  }
  write(packets, count);
}

static hsa_status_t create_queue(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                                 void (*callback)(hsa_status_t, hsa_queue_t *, void *), void *data,
                                 uint32_t private_size, uint32_t group_size, hsa_queue_t **queue) {
  AmdExtTable &amd = saved.amd_ext;
  hsa_status_t status =
      amd.hsa_amd_queue_intercept_create_fn(agent, size, type, callback, data, private_size, group_size, queue);
  if (status) return status;
  amd.hsa_amd_queue_intercept_register_fn(*queue, show, (void *)"after");
  amd.hsa_amd_queue_intercept_register_fn(*queue, surround, nullptr);
  return amd.hsa_amd_queue_intercept_register_fn(*queue, show, (void *)"before");
}

#ifdef PRIORITY
extern "C" const uint32_t HSA_AMD_TOOL_PRIORITY = PRIORITY;
#endif

extern "C" bool OnLoad(HsaApiTable *table, uint64_t version, uint64_t failures, const char *const *failed) {
  printf("load: version %lu, %lu failed\n", version, failures);
  copyTables(table, &saved.root);
#ifdef INTERCEPT
  table->core_->hsa_queue_create_fn = create_queue;
#endif
#define ENTRY(part, name) hook<__COUNTER__>(table->part->name##_fn, #name);
#include "entries.h"
  return true;
}

extern "C" void OnUnload() { puts("unload"); }
