// Runs each of CASES on the same registers and keeps its v0. The buffer holds each item's v0 to v15, a spare
// word for each item, and then a row of results for each case.

typedef unsigned Registers __attribute__((ext_vector_type(16)));
#define GLOBAL __attribute__((address_space(1)))

#define CASE(index, text)                                                                            \
  {                                                                                                  \
    Registers v = ((GLOBAL Registers *)data)[item];                                                  \
    __asm__ volatile(text                                                                            \
                     : "+{v[0:15]}"(v)                                                               \
                     : "{s[20:21]}"(data), "v"(lds)                                                  \
                     : "vcc", "scc", "m0", "s24", "s25", "s26", "s27", "s28", "s29", "s44", "s45",   \
                       "s46", "s47", "s48", "s49", "s50", "s51", "s52", "s53", "s54", "s55", "memory"); \
    data[64 * (17 + index) + item] = v[0];                                                           \
  }

__attribute__((amdgpu_kernel, visibility("protected"))) void cases(GLOBAL unsigned *data) {
  static __attribute__((address_space(3), loader_uninitialized)) unsigned lds[256];
  unsigned item = __builtin_amdgcn_workitem_id_x();
  CASES
}
