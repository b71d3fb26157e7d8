// What ROCr has gained since 6.3.3. The functions are looked up by name, and what a library lacks is left out.
#pragma once
#include <errno.h>
#include <sys/mman.h>

#include "show.h"

#define LOOK_UP(name, ...) hsa_status_t (*name)(__VA_ARGS__) = dlsym(RTLD_DEFAULT, #name)

// These have the numbers and layouts of later headers.
enum { UNCACHED_FLAG = 8, SHUTDOWN_EVENT = 3, CLOCK_COUNTERS = 0xA118, MAPPING_FOR_PCIE = 1, REGISTERED_OFFSET = 52 };
enum { LINEAR, BROADCAST, SWAP, INDIRECT };
typedef struct {
  uint16_t version, type, entries, traffic_class;
  hsa_signal_t done;
  void *from;
  hsa_agent_t sender;
  union { hsa_agent_t receiver, *receivers; };
  void *to;
  union { size_t size, *sizes; };
  size_t swapped_size;
  uint64_t wait[4], signal[3], reserved;
} copy_operation_t;

static unsigned interface_version(void) {
  uint16_t minor;
  CALL(hsa_system_get_info(HSA_AMD_SYSTEM_INFO_EXT_VERSION_MINOR, &minor));
  return minor;
}

static bool all_words_are(unsigned expected, const void *memory, size_t count) {
  unsigned *words = malloc(4 * count);
  CALL(hsa_memory_copy(words, memory, 4 * count));
  size_t equal = 0;
  while (equal < count && words[equal] == expected) equal++;
  free(words);
  return equal == count;
}

static void *filled_vram(unsigned word, size_t count) {
  void *memory = vram(vram_pool, 4 * count);
  CALL(hsa_amd_memory_fill(memory, word, count));
  return memory;
}

static void check_interface_1_15(void) {
  LOOK_UP(hsa_amd_memory_get_preferred_copy_engine, hsa_agent_t, hsa_agent_t, uint32_t *);
  LOOK_UP(hsa_amd_portable_export_dmabuf_v2, void *, size_t, int *, uint64_t *, uint64_t);
  char *memory = vram(vram_pool, 2 << 20), *pages = aligned_alloc(4096, 4096);
  uint64_t offset;
  uint32_t mask;
  void *result;
  int file;
  about("interface 1.15");
  SHOW(hsa_amd_memory_get_preferred_copy_engine(gpus[0], cpu, &mask) ?: mask);
  SHOW(hsa_amd_memory_get_preferred_copy_engine(cpu, gpus[0], &mask) ?: mask);
  SHOW(hsa_amd_memory_get_preferred_copy_engine(gpus[0], gpus[0], &mask) ?: mask);
  SHOW(hsa_amd_memory_get_preferred_copy_engine(cpu, cpu, &mask));
  SHOW(hsa_amd_memory_get_preferred_copy_engine(NO(agent), cpu, &mask));
  REFUSED(INVALID_ARGUMENT, hsa_amd_memory_get_preferred_copy_engine(gpus[0], cpu, NULL));
  SHOW(hsa_amd_portable_export_dmabuf_v2(memory + 4096, 4096, &file, &offset, 0) ?: close(file) ?: offset);
  SHOW(hsa_amd_portable_export_dmabuf_v2(memory, 4096, &file, &offset, MAPPING_FOR_PCIE) ?: close(file));
  SHOW(hsa_amd_portable_export_dmabuf_v2(memory, 0, &file, &offset, 0));
  SHOW(hsa_amd_portable_export_dmabuf_v2(&file, 4, &file, &offset, 0));
  MUST(!hsa_amd_memory_pool_allocate(vram_pool, 2 << 20, UNCACHED_FLAG, &result) && !hsa_amd_memory_pool_free(result));
  hsa_amd_memory_pool_t coarse = find_pool(cpu, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED);
  SHOW(hsa_amd_memory_lock_to_pool(pages, 4096, NULL, 0, coarse, UNCACHED_FLAG, &result) ?: hsa_amd_memory_unlock(pages));

  struct { uint64_t gpu, cpu, system, frequency; } clocks;
  uint64_t before, after;
  CALL(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, &before));
  CALL(hsa_agent_get_info(gpus[0], (hsa_agent_info_t)CLOCK_COUNTERS, &clocks));
  CALL(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, &after));
  EXPECT(clocks.gpu && before <= clocks.system && clocks.system <= after && clocks.frequency == 1000000000);

  // A caller says how much of the struct it knows, and learns how much the library does.
  for (uint32_t size = 48; size <= 64; size += 8) {
    memset(value, 0xAA, sizeof value);
    memcpy(value, &size, 4);
    about("interface 1.15: a struct of %u bytes", size);
    SHOW(hsa_amd_pointer_info(memory, (void *)value, NULL, NULL, NULL) ?: *(uint32_t *)value);
    SHOW(value[REGISTERED_OFFSET]);
    MUST(value[*(uint32_t *)value] == 0xAA);
  }
}

// ROCr needs an ioctl for these that Linux lacks, so the expected bytes are the file's own.
static void check_files(void) {
  LOOK_UP(hsa_amd_ais_file_read, uint64_t, void *, uint64_t, int64_t, uint64_t *, int32_t *);
  LOOK_UP(hsa_amd_ais_file_write, uint64_t, void *, uint64_t, int64_t, uint64_t *, int32_t *);
  enum { BYTES = (4 << 20) + 4096, OFFSET = 100 };
  int file = memfd_create("file", 0), read_only = open("/dev/null", O_RDONLY), error = 1;
  unsigned char *bytes = malloc(BYTES), *seen = calloc(1, BYTES), *memory = vram(vram_pool, BYTES);
  uint64_t copied;
  for (size_t i = 0; i < BYTES; i++) bytes[i] = i % 251;
  EXPECT(pwrite(file, bytes, BYTES, OFFSET) == BYTES);
  EXPECT(!hsa_amd_ais_file_read(file, memory, BYTES, OFFSET, &copied, &error) && copied == BYTES && !error);
  EXPECT(!hsa_memory_copy(seen, memory, BYTES) && !memcmp(seen, bytes, BYTES));
  EXPECT(!ftruncate(file, 0) && !hsa_amd_ais_file_write(file, memory + 1, BYTES - 1, 7, NULL, NULL));
  EXPECT(pread(file, seen, BYTES, 7) == BYTES - 1 && !memcmp(seen, bytes + 1, BYTES - 1));
  EXPECT(!hsa_amd_ais_file_read(file, memory, 4096, BYTES, &copied, &error) && copied == 6);
  EXPECT(hsa_amd_ais_file_write(read_only, memory, 4, 0, &copied, &error) == HSA_STATUS_ERROR && !copied && error == -EBADF);
  EXPECT(hsa_amd_ais_file_read(file, memory, 4, -1, &copied, &error) == HSA_STATUS_ERROR && error == -EINVAL);
  REFUSED(INVALID_ARGUMENT, hsa_amd_ais_file_read(-1, memory, 4, 0, NULL, NULL));
  REFUSED(INVALID_ARGUMENT, hsa_amd_ais_file_read(file, memory, 0, 0, NULL, NULL));
  REFUSED(INVALID_ALLOCATION, hsa_amd_ais_file_read(file, memory, BYTES + 4096, 0, NULL, NULL));
  REFUSED(INVALID_ALLOCATION, hsa_amd_ais_file_write(file, bytes, 4, 0, NULL, NULL));
}

// No packaged ROCr has this function yet.
static void check_batches(void) {
  LOOK_UP(hsa_amd_memory_async_batch_copy, copy_operation_t *, uint32_t, uint32_t, hsa_signal_t *);
  enum { WORDS = 1024, BYTES = 4 * WORDS };
  hsa_agent_t gpu = gpus[0], both[] = {gpu, cpu};
  hsa_signal_t gate = pending();
  void *one = host(BYTES), *sources[] = {filled_vram(2, WORDS), filled_vram(3, WORDS)};
  void *single = filled_vram(0, WORDS), *listed[] = {filled_vram(0, WORDS), host(BYTES)};
  void *spread[] = {filled_vram(0, WORDS), host(BYTES)}, *left = filled_vram(4, WORDS), *right = host(BYTES);
  size_t sizes[] = {BYTES, BYTES / 2};
  CALL(hsa_amd_memory_fill(one, 1, WORDS) || hsa_amd_memory_fill(right, 5, WORDS));
  copy_operation_t batch[] = {
      {1, LINEAR, 0, 0, pending(), one, cpu, {gpu}, single, {BYTES}},
      {1, LINEAR, 2, 0, pending(), sources, gpu, {.receivers = both}, listed, {.sizes = sizes}},
      {1, BROADCAST, 2, 0, pending(), sources[1], gpu, {.receivers = both}, spread, {BYTES}},
      {1, SWAP, 0, 0, pending(), left, gpu, {cpu}, right, {BYTES}, BYTES},
  };
#define SPOILED(status, change)                                              \
  do {                                                                       \
    copy_operation_t pair[] = {batch[1], batch[0]};                          \
    pair[1].change;                                                          \
    EXPECT(hsa_amd_memory_async_batch_copy(pair, 2, 0, NULL) == (status));   \
  } while (0)
  SPOILED(HSA_STATUS_ERROR_INVALID_ARGUMENT, version = 2);
  SPOILED(HSA_STATUS_ERROR_INVALID_ARGUMENT, type = INDIRECT);
  SPOILED(HSA_STATUS_ERROR_INVALID_ARGUMENT, type = BROADCAST);
  SPOILED(HSA_STATUS_ERROR_INVALID_ARGUMENT, type = SWAP);
  SPOILED(HSA_STATUS_ERROR_INVALID_ARGUMENT, to = NULL);
  SPOILED(HSA_STATUS_ERROR_INVALID_AGENT, receiver = cpu);
  SPOILED(47, wait[0] = 1);
  REFUSED(INVALID_ARGUMENT, hsa_amd_memory_async_batch_copy(batch, 0, 0, NULL));
  CALL(hsa_amd_memory_async_batch_copy(batch, 4, 1, &gate));
  usleep(20000);
  EXPECT(all_words_are(0, listed[1], WORDS) && all_words_are(0, spread[1], WORDS) && all_words_are(5, right, WORDS));
  hsa_signal_store_screlease(gate, 0);
  for (int i = 0; i < 4; i++) await(batch[i].done);
  EXPECT(all_words_are(1, single, WORDS) && all_words_are(2, listed[0], WORDS));
  EXPECT(all_words_are(3, listed[1], WORDS / 2) && all_words_are(0, (char *)listed[1] + BYTES / 2, WORDS / 2));
  EXPECT(all_words_are(3, spread[0], WORDS) && all_words_are(3, spread[1], WORDS));
  EXPECT(all_words_are(5, left, WORDS) && all_words_are(4, right, WORDS));
  for (int i = 0; i < 4; i++) EXPECT(hsa_signal_load_scacquire(batch[i].done) == 0);
}

static void check_sized_import(void) {
  LOOK_UP(hsa_amd_interop_map_buffer_with_size, uint32_t, hsa_agent_t *, int, uint32_t, size_t, size_t *, void **, void *, void *);
  uint64_t offset;
  size_t size;
  void *alias;
  int file;
  CALL(hsa_amd_portable_export_dmabuf(filled_vram(9, 2048), 8192, &file, &offset));
  CALL(hsa_amd_interop_map_buffer_with_size(1, gpus, file, 0, 8192, &size, &alias, NULL, NULL));
  EXPECT(size == 8192 && all_words_are(9, alias, 2048) && !hsa_amd_interop_unmap_buffer(alias));
}

// The newest HIP reads these of every queue, and writes to the second ring unless it is told that there is none.
static void check_queue_metadata(void) {
  enum { VERSION = 4, RING = 8, HAS_FAULTED = 10 };
  void *ring = &ring;
  uint8_t version = 0;
  bool has_faulted = true;
  CALL(hsa_amd_queue_get_info(queue, VERSION, &version) || hsa_amd_queue_get_info(queue, RING, &ring));
  EXPECT(version == 0xFF && !ring && !hsa_amd_queue_get_info(queue, HAS_FAULTED, &has_faulted) && !has_faulted);
}

// The sizes are those of the newest headers, and the values those of a GPU that has no clusters of workgroups.
static void check_newest_attributes(void) {
  const uint64_t most_groups = 0x7FFFFFFFull * 0xFFFF * 0xFFFF;
  const struct { unsigned attribute, size; uint64_t words[3]; } expected[] = {
      {0xA119, 1}, {0xA11A, 8}, {0xA11B, 1}, {0xA11C, 16}, {0xA11D, 8, {most_groups}},
      {0xA11E, 24, {0x7FFFFFFF, 0xFFFF, 0xFFFF}}, {0xA11F, 8, {most_groups}}, {0xA120, 24, {1, 1, 1}}, {0xA121, 8, {1}},
      {0xA122, 24, {0x7FFFFFFF, 0xFFFF, 0xFFFF}}, {0xA123, 4}, {0xA124, 1}};
  for (size_t i = 0; i < sizeof expected / sizeof *expected; i++) {
    memset(value, 0xAA, sizeof value);
    CALL(hsa_agent_get_info(gpus[0], expected[i].attribute, value));
    EXPECT(!memcmp(value, expected[i].words, expected[i].size) && value[expected[i].size] == 0xAA);
  }
}

static unsigned shutdowns;

static hsa_status_t note_event(const hsa_amd_event_t *event, void *unused) {
  shutdowns += (int)event->event_type == SHUTDOWN_EVENT;
  return HSA_STATUS_SUCCESS;
}

static void check_recent(void) {
  about("events");
  CALL(hsa_amd_register_system_event_handler(note_event, NULL));
  MUST(!hsa_init() && !hsa_shut_down() && !shutdowns);
  if (interface_version() >= 15) check_interface_1_15();
  if (!is_aqlrt) return;
  check_files();
  check_batches();
  check_sized_import();
  check_queue_metadata();
  check_newest_attributes();
}
