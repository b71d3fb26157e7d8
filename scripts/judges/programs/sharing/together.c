// Loads the C library, the HSA library and HIP, and starts them, in the order of its arguments. Then both sides use each
// other's memory. A step is `load=PATH`, `serve`, `open` or `start`. It prints "ok", or the error of the step that failed.

#include <aqlrt.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
#define FIND(name) ((__typeof__(name) *)find(#name))
#define OK(name, ...) (FIND(name)(__VA_ARGS__) ? (puts(FIND(aqlrt_last_error)()), exit(1)) : (void)0)
#define HIP(name, ...) EXPECT(FIND(name)(__VA_ARGS__) == 0)

int hipInit(unsigned flags), hipMalloc(void **pointer, size_t size), hipFree(void *pointer), hipDeviceSynchronize(void);
int hipMemcpy(void *to, const void *from, size_t size, int kind), hipMemset(void *to, int value, size_t size);
enum { ANY_DIRECTION = 4, SIZE = 5000 };

static void *libraries[4];
static int library_count;
static volatile int released;

// The libraries are kept out of the global scope, as a language's loader keeps them.
static void *find(const char *name) {
    void *found = NULL;
    for (int index = 0; index < library_count && !found; index++) found = dlsym(libraries[index], name);
    EXPECT(found);
    return found;
}

static void release(void *pointer) { released = pointer != NULL; }

static void share(aqlrt_device *device) {
    static char text[SIZE], expected[SIZE];
    aqlrt_stream *stream;
    aqlrt_buffer *neighbour, *own, *adopted;
    void *lent, *theirs;
    for (int index = 0; index < SIZE; index++) expected[index] = index * 7;
    OK(aqlrt_stream_create, device, &stream);
    OK(aqlrt_buffer_create, stream, SIZE, &neighbour);
    OK(aqlrt_buffer_create, stream, SIZE, &own);
    OK(aqlrt_buffer_write, stream, own, 0, expected, SIZE);
    OK(aqlrt_buffer_lend, own, true, &lent);

    HIP(hipMemset, (char *)lent + 100, 'm', 10);
    HIP(hipMemcpy, (char *)lent + 200, "host", 4, ANY_DIRECTION);
    memset(expected + 100, 'm', 10);
    memcpy(expected + 200, "host", 4);
    HIP(hipMemcpy, text, lent, SIZE, ANY_DIRECTION);
    EXPECT(!memcmp(text, expected, SIZE));
    HIP(hipMalloc, &theirs, SIZE);
    HIP(hipMemcpy, theirs, lent, SIZE, ANY_DIRECTION);
    EXPECT(FIND(hipDeviceSynchronize)() == 0);

    OK(aqlrt_buffer_adopt, device, theirs, SIZE, release, theirs, &adopted);
    OK(aqlrt_buffer_copy, stream, neighbour, 0, adopted, 0, SIZE);
    memset(text, 0, SIZE);
    OK(aqlrt_buffer_read, stream, neighbour, 0, text, SIZE);
    EXPECT(!memcmp(text, expected, SIZE) && !released);
    FIND(aqlrt_buffer_free)(adopted);
    while (!released) {}
    HIP(hipFree, theirs);
}

int main(int argc, char **argv) {
    aqlrt_device *device = NULL;
    for (char **step = argv + 1; step < argv + argc; step++) {
        if (!strncmp(*step, "load=", 5))
            EXPECT(libraries[library_count++] = dlopen(*step + 5, RTLD_NOW | RTLD_LOCAL));
        else if (!strcmp(*step, "serve"))
            FIND(aqlrt_serve_hip)() ? (puts(FIND(aqlrt_last_error)()), exit(1)) : (void)0;
        else if (!strcmp(*step, "open"))
            OK(aqlrt_device_open, 0, &device);
        else
            HIP(hipInit, 0);
    }
    share(device);
    puts("ok");
}
