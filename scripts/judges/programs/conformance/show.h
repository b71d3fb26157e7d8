// Prints what each call gives, as `LABEL => RESULT`, so that two runtimes can be compared line by line.
#pragma once
#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa_ven_amd_loader.h>
#include <stdarg.h>
#include <stdbool.h>

#include "../hsa_basics.h"

// What is being asked about. It starts every label.
static char subject[96];
// ROCr crashes on some bad arguments, so those are given to aqlrt alone.
static bool is_aqlrt;

__attribute__((format(printf, 1, 2))) static void about(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(subject, sizeof subject, format, arguments);
  va_end(arguments);
}

#define SHOW(expression) printf("%s: %s => %#llx\n", subject, #expression, (unsigned long long)(expression))
// As SHOW, and the outcome is also known from the headers.
#define MUST(condition) do { bool holds = (condition); printf("%s: %s => %d\n", subject, #condition, holds); EXPECT(holds); } while (0)
#define REFUSED(status, call) EXPECT(!is_aqlrt || (call) == (hsa_status_t)HSA_STATUS_ERROR_##status)
#define NO(type) ((hsa_##type##_t){0})
#define WILD(type) ((hsa_##type##_t){0xDEAD000})

// The answer to a query. What is not written keeps its filling, so that a wrong size shows.
static _Alignas(16) unsigned char value[256];

static void show_answer(const char *function, unsigned attribute, hsa_status_t status, bool varies) {
  size_t length = sizeof value;
  while (length && value[length - 1] == 0xAA) length--;
  printf("%s: %s %#x => %#x ", subject, function, attribute, status);
  if (varies && !status) printf("%s", *(uint32_t *)value || *(uint32_t *)(value + 4) ? "varies" : "null");
  for (size_t i = 0; i < length && !varies && !status; i++) printf("%02x", value[i]);
  puts("");
}

// Asks for each attribute of a range. Those for which `varies` holds are addresses, handles or times.
#define QUERIES(first, last, varies, function, ...)                                  \
  for (unsigned attribute = first; attribute <= last; attribute++) {                 \
    memset(value, 0xAA, sizeof value);                                               \
    show_answer(#function, attribute, function(__VA_ARGS__ __VA_OPT__(, ) attribute, value), varies); \
  }

// Collects the handles that an iteration gives.
typedef struct { uint64_t handles[4096]; unsigned count; } list_t;

static hsa_status_t collect(uint64_t handle, list_t *list) {
  list->handles[list->count++] = handle;
  return HSA_STATUS_SUCCESS;
}

static hsa_status_t collect_second(uint64_t owner, uint64_t handle, list_t *list) { return collect(handle, list); }
static hsa_status_t stop(void) { return HSA_STATUS_INFO_BREAK; }

#define COLLECT (void *)collect
#define COLLECT_SECOND (void *)collect_second
#define STOP (void *)stop
