// Calls every function that aqlrt implements, with good and bad arguments:
//   conformance HSA_KERNELS KERNELS FOREIGN_KERNELS
#define _GNU_SOURCE
#include <dlfcn.h>

#include "code.h"
#include "memory.h"
#include "recent.h"
#include "signals.h"
#include "system.h"
#include "together.h"
#include "virtual.h"

int main(int count, char **words) {
  const char *version;
  EXPECT(count == 4);
  setvbuf(stdout, NULL, _IOLBF, 0);
  about("before hsa_init");
  check_stopped();
  start(words[1]);
  CALL(hsa_system_get_info(HSA_AMD_SYSTEM_INFO_BUILD_VERSION, &version));
  is_aqlrt = !strncmp(version, "aqlrt", 5);
  printf("runtime => %s\n", is_aqlrt ? "aqlrt" : "ROCr");
  about("started");
  MUST(!hsa_init() && !hsa_shut_down());
  SHOW(hsa_amd_register_system_event_handler(STOP, NULL));

  check_statuses();
  check_system();
  check_agents();
  check_operations();
  check_waits();
  check_handlers();
  check_soft_queue();
  check_queues();
  check_allocations();
  check_second_grant();
  check_locks();
  check_copies();
  check_profiling();
  check_dmabuf();
  check_virtual_memory();
  check_code(words[2], words[3]);
  check_together();
  check_recent();

  about("after hsa_shut_down");
  MUST(!hsa_queue_destroy(queue) && !hsa_executable_destroy(executable) && !hsa_shut_down());
  SHOW(shutdowns);
  check_stopped();
}
