// What the host and GPUs, or several callers, have in common: pages, signals and queues.
#include <sys/mman.h>

#include "recent.h"

enum { SVM_BYTES = 8 * 4096 };

static hsa_status_t set_pages(void *start, size_t bytes, uint64_t attribute, uint64_t setting) {
  return hsa_amd_svm_attributes_set(start, bytes, &(hsa_amd_svm_attribute_pair_t){attribute, setting}, 1);
}

static void show_pages(const char *when, void *start, size_t bytes) {
  about("SVM, %s", when);
  for (unsigned attribute = 0; attribute <= HSA_AMD_SVM_ATTRIB_READ_MOSTLY; attribute++) {
    hsa_amd_svm_attribute_pair_t pair = {attribute};
    CALL(hsa_amd_svm_attributes_get(start, bytes, &pair, 1));
    const char *agent = pair.value == cpu.handle ? "cpu" : pair.value == gpus[0].handle ? "gpu" : NULL;
    printf("%s: attribute %u => %s %#lx\n", subject, attribute, agent ?: "", agent ? 0 : pair.value);
  }
  hsa_amd_svm_attribute_pair_t access[] = {{HSA_AMD_SVM_ATTRIB_ACCESS_QUERY, cpu.handle},
                                           {HSA_AMD_SVM_ATTRIB_ACCESS_QUERY, gpus[0].handle}};
  SHOW(hsa_amd_svm_attributes_get(start, bytes, access, 2) ?: access[0].attribute << 16 | access[1].attribute);
}

static void check_svm(void) {
  bool has_svm;
  CALL(hsa_system_get_info(HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED, &has_svm));
  unsigned *words = mmap(NULL, SVM_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  about("SVM");
  SHOW(has_svm);
  if (!has_svm) {
    SHOW(set_pages(words, SVM_BYTES, HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE, gpus[0].handle));
    return;
  }
  show_pages("at first", words, SVM_BYTES);
  hsa_amd_svm_attribute_pair_t settings[] = {
      {HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE, gpus[0].handle}, {HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE, cpu.handle},
      {HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION, gpus[0].handle}, {HSA_AMD_SVM_ATTRIB_MIGRATION_GRANULARITY, 40},
      {HSA_AMD_SVM_ATTRIB_READ_MOSTLY, 1}, {HSA_AMD_SVM_ATTRIB_HIVE_LOCAL, 0}};
  SHOW(hsa_amd_svm_attributes_set(words + 3, SVM_BYTES - 100, settings, 6));
  show_pages("set", words, SVM_BYTES);
  for (int i = 0; i < GROUP; i++) words[i] = i;
  await(launch("add.kd", GROUP, words, words, words + 2048));
  MUST(words[2048 + GROUP - 1] == 2 * GROUP - 2);

  SHOW(set_pages(words, 4096, HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG, HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED));
  SHOW(set_pages(words, 4096, HSA_AMD_SVM_ATTRIB_READ_ONLY, 1));
  SHOW(set_pages(words, 4096, HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION, cpu.handle));
  SHOW(set_pages(words, 4096, HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE_IN_PLACE, gpus[0].handle));
  show_pages("one page", words, 4096);
  show_pages("mixed", words, SVM_BYTES);

  hsa_signal_t gate = pending(), done = pending();
  SHOW(hsa_amd_svm_prefetch_async(words + 1024, SVM_BYTES - 4096, gpus[0], 1, &gate, done));
  show_pages("prefetch waits", words + 1024, 4096);
  MUST(hsa_signal_load_scacquire(done) == 1);
  hsa_signal_store_screlease(gate, 0);
  await(done);
  show_pages("prefetched", words + 1024, 4096);

  about("SVM, bad arguments");
  settings[1] = (hsa_amd_svm_attribute_pair_t){HSA_AMD_SVM_ATTRIB_AGENT_NO_ACCESS, gpus[0].handle};
  SHOW(hsa_amd_svm_attributes_set(words, 4096, settings, 2));
  SHOW(set_pages(words, 4096, HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG, HSA_AMD_SVM_GLOBAL_FLAG_INDETERMINATE));
  SHOW(set_pages(words, 4096, HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION, cpu.handle));
  SHOW(set_pages(words, 4096, HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE, 0));
  SHOW(set_pages(words, 4096, 0xBEEF, 0));
  REFUSED(INVALID_AGENT, hsa_amd_svm_prefetch_async(words, 4096, NO(agent), 0, NULL, done));
  CALL(munmap(words, SVM_BYTES));
  SHOW(set_pages(words, 4096, HSA_AMD_SVM_ATTRIB_READ_ONLY, 1));
}

static void check_shared_signal(void) {
  hsa_signal_t signal, same;
  hsa_amd_ipc_signal_t handle;
  about("a shared signal");
  CALL(hsa_amd_signal_create(3, 0, NULL, HSA_AMD_SIGNAL_IPC, &signal));
  SHOW(((amd_signal_t *)signal.handle)->kind << 8 | !((amd_signal_t *)signal.handle)->event_mailbox_ptr);
  SHOW(hsa_amd_ipc_signal_create(pending(), &handle));
  SHOW(hsa_amd_ipc_signal_create(signal, NULL));
  SHOW(hsa_amd_ipc_signal_attach(NULL, &same));
  SHOW(hsa_signal_destroy(signal));
}

static void check_cooperative_queue(void) {
  hsa_queue_t *first, *second, *plain = queue;
  bool has_one;
  about("the cooperative queue");
  CALL(hsa_agent_get_info(gpus[0], (hsa_agent_info_t)HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES, &has_one));
  MUST(has_one);
  CALL(hsa_queue_create(gpus[0], 64, HSA_QUEUE_TYPE_COOPERATIVE, NULL, NULL, 0, 0, &first));
  CALL(hsa_queue_create(gpus[0], 128, HSA_QUEUE_TYPE_COOPERATIVE, NULL, NULL, 0, 0, &second));
  MUST(first == second);
  SHOW(first->type);
  SHOW(first->size);
  SHOW(hsa_queue_destroy(second));
  unsigned *words = host(4096);
  words[0] = 21, queue = first;
  await(launch("add.kd", GROUP, words, words, words));
  queue = plain;
  MUST(words[0] == 42);
  SHOW(hsa_queue_destroy(first));
}

static void check_queue_runs(hsa_queue_t *other) {
  hsa_queue_t *plain = queue;
  unsigned *words = host(4096);
  words[0] = 4, queue = other;
  await(launch("add.kd", GROUP, words, words, words));
  queue = plain;
  EXPECT(words[0] == 8);
}

// The rest has the numbers and layouts of later headers.
static void check_counted_queues(void) {
  enum { USE_COUNT = 2, POOL = 4, NORMAL = HSA_AMD_QUEUE_PRIORITY_NORMAL, HIGH = HSA_AMD_QUEUE_PRIORITY_HIGH };
  LOOK_UP(hsa_amd_counted_queue_acquire, hsa_agent_t, unsigned, unsigned, void *, void *, uint64_t, hsa_queue_t **);
  LOOK_UP(hsa_amd_counted_queue_release, hsa_queue_t *);
  hsa_queue_t *queues[2 * POOL], *urgent;
  uint32_t users;
  for (int i = 0; i < 2 * POOL; i++) {
    CALL(hsa_amd_counted_queue_acquire(gpus[0], HSA_QUEUE_TYPE_MULTI, NORMAL, NULL, NULL, 0, &queues[i]));
    EXPECT(!hsa_amd_queue_get_info(queues[i], USE_COUNT, &users) && users == 1 + i / POOL);
    check_queue_runs(queues[i]);
  }
  CALL(hsa_amd_counted_queue_acquire(gpus[0], HSA_QUEUE_TYPE_MULTI, HIGH, NULL, NULL, 0, &urgent));
  EXPECT(!hsa_amd_queue_get_info(urgent, USE_COUNT, &users) && users == 1);
  EXPECT(hsa_queue_destroy(urgent) && hsa_amd_queue_set_priority(urgent, HSA_AMD_QUEUE_PRIORITY_LOW));
  for (int i = 0; i < 2 * POOL; i++) CALL(hsa_amd_counted_queue_release(queues[i]));
  EXPECT(hsa_amd_counted_queue_release(queues[0]) && hsa_amd_counted_queue_release(queue));
  REFUSED(INVALID_QUEUE_CREATION, hsa_amd_counted_queue_acquire(gpus[0], HSA_QUEUE_TYPE_SINGLE, NORMAL, NULL, NULL, 0, &urgent));
}

static void check_described_queues(void) {
  typedef struct {
    uint16_t version, flags;
    uint32_t engine, bytes, priority;
    void *callback, *data;
    hsa_queue_t *queue;
    uint32_t *mask, type, private_size, mask_bits, reserved[9];
  } description_t;
  LOOK_UP(hsa_amd_queue_create, hsa_agent_t, description_t *, uint32_t);
  uint32_t mask[8] = {0xFFFF}, found[8];
  description_t all[] = {{1, .bytes = 8192, .priority = HSA_AMD_QUEUE_PRIORITY_HIGH, .mask = mask, .mask_bits = 256},
                         {1, .engine = 1, .bytes = 8192}, {2, .bytes = 8192}, {1, .bytes = 4096}};
  REFUSED(INVALID_QUEUE_CREATION, hsa_amd_queue_create(gpus[0], all, 4));
  EXPECT(all[0].queue->size == 128 && !all[1].queue && !all[2].queue && all[3].queue->size == 64);
  EXPECT(!hsa_amd_queue_cu_get_mask(all[0].queue, 256, found) && found[0] == 0xFFFF && !found[1]);
  check_queue_runs(all[0].queue);
  CALL(hsa_queue_destroy(all[0].queue) || hsa_queue_destroy(all[3].queue));
  REFUSED(INVALID_ARGUMENT, hsa_amd_queue_create(gpus[0], all, 0));
}

static void check_together(void) {
  check_svm();
  check_shared_signal();
  check_cooperative_queue();
  about("scratch");
  SHOW(hsa_amd_agent_set_async_scratch_limit(gpus[0], 1 << 20));
  SHOW(hsa_amd_agent_set_async_scratch_limit(cpu, 1 << 20));
  if (!is_aqlrt) return;
  check_counted_queues();
  check_described_queues();
}
