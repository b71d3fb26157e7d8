// Adds two vectors on an AMD GPU, or on a software one if the machine has none.
//
//   cc vector_add.c $(pkg-config --cflags --libs aqlrt) -o vector_add
//   ./vector_add ../../kernels/example.bundle

#include <aqlrt.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1000, GROUP = 256 };

static void check(aqlrt_status status) {
    if (status != AQLRT_STATUS_OK) {
        fprintf(stderr, "%s\n", aqlrt_last_error());
        exit(1);
    }
}

static aqlrt_module *load(const aqlrt_device *device, const char *path) {
    static char code[1 << 20];
    FILE *file = fopen(path, "rb");
    if (!file) {
        perror(path);
        exit(1);
    }
    size_t size = fread(code, 1, sizeof code, file);
    fclose(file);
    aqlrt_module *module;
    check(aqlrt_module_load(device, code, size, &module));
    return module;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s CODE_OBJECT\n", argv[0]);
        return 2;
    }
    aqlrt_device *device;
    aqlrt_status opened = aqlrt_device_open(0, &device);
    if (opened == AQLRT_STATUS_NO_GPU) {
        fputs("this machine has no AMD GPU; running on a software gfx1100\n", stderr);
        opened = aqlrt_device_emulated("gfx1100", &device);
    }
    check(opened);

    aqlrt_module *module = load(device, argv[1]);
    aqlrt_kernel *kernel;
    aqlrt_stream *stream;
    aqlrt_args *args;
    check(aqlrt_kernel_find(module, "vadd", &kernel));
    check(aqlrt_stream_create(device, &stream));
    check(aqlrt_args_create(kernel, &args));

    float values[COUNT];
    aqlrt_buffer *buffers[3];
    for (int index = 0; index < 3; index++) {
        check(aqlrt_buffer_create(stream, sizeof values, &buffers[index]));
        check(aqlrt_args_set_buffer(args, index, buffers[index], 0, index == 2));
    }
    for (int input = 0; input < 2; input++) {
        for (int i = 0; i < COUNT; i++)
            values[i] = (input + 1) * i;
        check(aqlrt_buffer_write(stream, buffers[input], 0, values, sizeof values));
    }
    uint32_t count = COUNT;
    check(aqlrt_args_set_value(args, 3, &count, sizeof count));

    aqlrt_grid grid = {.items = {(COUNT + GROUP - 1) / GROUP * GROUP}, .group = {GROUP}};
    check(aqlrt_stream_launch(stream, args, &grid, NULL));
    check(aqlrt_buffer_read(stream, buffers[2], 0, values, sizeof values));

    int wrong = 0;
    for (int i = 0; i < COUNT; i++)
        wrong += values[i] != 3 * i;
    printf("%d sums, %d wrong\n", COUNT, wrong);

    for (int index = 0; index < 3; index++)
        aqlrt_buffer_free(buffers[index]);
    aqlrt_args_free(args);
    aqlrt_stream_free(stream);
    aqlrt_kernel_free(kernel);
    aqlrt_module_free(module);
    aqlrt_device_free(device);
    return wrong != 0;
}
