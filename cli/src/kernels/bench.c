// build: bench.bundle portable --compress

__attribute__((amdgpu_kernel, visibility("protected"))) void nothing(void) {}
