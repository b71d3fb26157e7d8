// build: linking.hsaco gfx1100 -Wl,-z,undefs

#define EXPORT __attribute__((visibility("protected")))
#define KERNEL __attribute__((amdgpu_kernel)) EXPORT void

EXPORT int table[4] = {10, 20, 30, 40};
EXPORT int zeroed[4096] __attribute__((aligned(64)));
EXPORT const int limit = 9;
EXPORT int *third = &table[2];

__attribute__((visibility("default"))) extern int from_host[];
__attribute__((visibility("default"), weak)) extern int optional;
EXPORT int *into_host = &from_host[1];
EXPORT int *maybe = &optional;

__attribute__((visibility("default"))) int preemptible = 7;
EXPORT int *to_preemptible = &preemptible;

static volatile int private_counter = 3;

__attribute__((constructor)) static void start(void) { private_counter = zeroed[1]; }

__attribute__((destructor)) static void stop(void) { zeroed[2] = private_counter; }

static int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

KERNEL recursive(int *out) { *out = fibonacci(*out); }
