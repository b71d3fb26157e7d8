// Calls every function of the C API with good and bad arguments: api CODE_OBJECT, on two software GPUs.

#include <aqlrt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                                   \
    do {                                                                                    \
        if (!(condition)) {                                                                 \
            fprintf(stderr, "line %d: %s\n%s\n", __LINE__, #condition, aqlrt_last_error()); \
            exit(1);                                                                        \
        }                                                                                   \
    } while (0)
#define OK(call) EXPECT((call) == AQLRT_STATUS_OK)
#define FAILS(call, status, words) EXPECT((call) == AQLRT_STATUS_##status && strstr(aqlrt_last_error(), words))

static const aqlrt_grid ONE = {.items = {1}, .group = {1}};
static aqlrt_device *device;
static aqlrt_module *module;
static aqlrt_stream *stream;

static aqlrt_args *args_of(const char *name) {
    aqlrt_kernel *kernel;
    aqlrt_args *args;
    OK(aqlrt_kernel_find(module, name, &kernel));
    OK(aqlrt_args_create(kernel, &args));
    aqlrt_kernel_free(kernel);
    return args;
}

static aqlrt_buffer *upload(const void *data, size_t size) {
    aqlrt_buffer *buffer;
    OK(aqlrt_buffer_create(stream, size, &buffer));
    OK(aqlrt_buffer_write(stream, buffer, 0, data, size));
    return buffer;
}

static void devices(void) {
    size_t count;
    aqlrt_device *other = NULL;
    aqlrt_device_info info;
    EXPECT(strchr(aqlrt_version(), '.') && !*aqlrt_last_error());
    OK(aqlrt_device_count(&count));
    EXPECT(count == 2);
    FAILS(aqlrt_device_open(2, &other), UNAVAILABLE, "no GPU 2");
    FAILS(aqlrt_device_open(0, NULL), INVALID_ARGUMENT, "`out` is NULL");
    FAILS(aqlrt_device_emulated("no-gpu", &other), NO_GPU, "no GPU");
    FAILS(aqlrt_device_emulated(NULL, &other), INVALID_ARGUMENT, "`target` is NULL");
    EXPECT(other == NULL);
    OK(aqlrt_device_emulated("gfx1032:vram=512M", &other));
    OK(aqlrt_device_describe(other, &info));
    EXPECT(!strcmp(info.target, "gfx1032") && info.memory_size == 512 << 20);
    EXPECT(info.wave_size == 32 && info.lds_size == 65536 && info.compute_units > 0);
    aqlrt_device_free(other);
    aqlrt_device_free(NULL);
}

static void reflection(void) {
    size_t count;
    const char *name;
    aqlrt_module *none;
    aqlrt_kernel *kernel;
    aqlrt_kernel_info info;
    aqlrt_parameter parameter;
    FAILS(aqlrt_module_load(device, "int x;", 6, &none), BAD_CODE, "source code");
    FAILS(aqlrt_module_load(device, NULL, 6, &none), INVALID_ARGUMENT, "`data` is NULL");
    FAILS(aqlrt_module_load(device, "", -1, &none), INVALID_ARGUMENT, "negative");
    OK(aqlrt_module_kernel_count(module, &count));
    OK(aqlrt_module_kernel_name(module, 0, &name));
    EXPECT(count == 8 && !strcmp(name, "vadd"));
    FAILS(aqlrt_module_kernel_name(module, 8, &name), INVALID_ARGUMENT, "there are 8");
    FAILS(aqlrt_kernel_find(module, "revers", &kernel), NOT_FOUND, "did you mean \"reverse\"");

    OK(aqlrt_kernel_find(module, "reverse", &kernel));
    OK(aqlrt_kernel_describe(kernel, &info));
    EXPECT(!strcmp(info.name, "reverse") && info.parameter_count == 2 && info.max_group_size == 8);
    EXPECT(info.required_group_size[0] == 4 && info.required_group_size[1] == 2 && info.vgpr_count > 0);
    OK(aqlrt_kernel_parameter(kernel, 1, &parameter));
    EXPECT(!strcmp(parameter.name, "staging") && !strcmp(parameter.type_name, "uint*"));
    EXPECT(parameter.offset == 8 && parameter.size == 4 && parameter.kind == AQLRT_PARAMETER_KIND_LOCAL);
    FAILS(aqlrt_kernel_parameter(kernel, 2, &parameter), INVALID_ARGUMENT, "no parameter 2");
    aqlrt_kernel_free(kernel);
}

static void buffers(void) {
    char text[8];
    aqlrt_device *second;
    aqlrt_stream *there;
    aqlrt_buffer *source = upload("abcdefg", 8), *remote;
    OK(aqlrt_device_open(1, &second));
    OK(aqlrt_stream_create(second, &there));
    aqlrt_device_free(second);
    FAILS(aqlrt_buffer_create(there, (size_t)1 << 50, &remote), OUT_OF_RESOURCES, "out of GPU memory");
    OK(aqlrt_buffer_create(there, 8, &remote));
    EXPECT(aqlrt_buffer_size(remote) == 8 && aqlrt_buffer_size(NULL) == 0);
    OK(aqlrt_buffer_copy(stream, remote, 1, source, 2, 3));
    OK(aqlrt_buffer_write(there, remote, 6, "z", 1));
    OK(aqlrt_buffer_read(there, remote, 0, text, 8));
    EXPECT(!memcmp(text, "\0cde\0\0z", 8));

    OK(aqlrt_buffer_read(stream, source, 8, NULL, 0));
    FAILS(aqlrt_buffer_read(stream, source, 1, text, 8), INVALID_ARGUMENT, "9");
    FAILS(aqlrt_buffer_write(stream, source, SIZE_MAX, text, 2), INVALID_ARGUMENT, "8");
    FAILS(aqlrt_buffer_copy(stream, source, 0, source, 4, 4), INVALID_ARGUMENT, "onto itself");
    FAILS(aqlrt_buffer_copy(stream, NULL, 0, NULL, 0, 0), INVALID_ARGUMENT, "`source` is NULL");
    aqlrt_stream_free(there);
    aqlrt_buffer_free(remote);
    aqlrt_buffer_free(source);
}

static void launches(void) {
    uint32_t values[8] = {0, 1, 2, 3, 4, 5, 6, 7};
    aqlrt_buffer *buffer = upload(values, sizeof values);
    aqlrt_args *args = args_of("reverse");
    aqlrt_grid grid = {.items = {4, 2}, .group = {4, 2}, .offset = {0, 100}};
    FAILS(aqlrt_args_set_value(args, 0, values, 8), LAUNCH_REFUSED, "argument 0");
    FAILS(aqlrt_args_set_buffer(args, 0, buffer, 33, true), LAUNCH_REFUSED, "byte 33");
    OK(aqlrt_args_set_buffer(args, 0, buffer, 0, true));
    FAILS(aqlrt_stream_launch(stream, args, &grid, NULL), LAUNCH_REFUSED, "argument 1 is not set");
    OK(aqlrt_args_set_local(args, 1, sizeof values));
    FAILS(aqlrt_stream_launch(stream, args, &ONE, NULL), LAUNCH_REFUSED, "compiled for groups of");
    FAILS(aqlrt_stream_launch(stream, args, &(aqlrt_grid){.items = {0}}, NULL), INVALID_ARGUMENT, "grid is 0");
    OK(aqlrt_stream_launch(stream, args, &grid, NULL));
    aqlrt_args_free(args);
    OK(aqlrt_buffer_read(stream, buffer, 0, values, sizeof values));
    EXPECT(values[0] == 107 && values[7] == 100);
    aqlrt_buffer_free(buffer);

    float number = 1.5f;
    buffer = upload(&number, sizeof number);
    struct {
        uint64_t values;
        float factor;
    } block = {aqlrt_buffer_address(buffer), 4};
    args = args_of("scale");
    OK(aqlrt_args_set_packed(args, &block, sizeof block));
    OK(aqlrt_args_add_use(args, buffer, true));
    OK(aqlrt_stream_launch(stream, args, &ONE, NULL));
    OK(aqlrt_args_set_address(args, 0, block.values));
    OK(aqlrt_stream_launch(stream, args, &ONE, NULL));
    OK(aqlrt_buffer_read(stream, buffer, 0, &number, sizeof number));
    EXPECT(number == 24);
    aqlrt_args_free(args);
    aqlrt_buffer_free(buffer);
}

static void variables(void) {
    size_t size;
    int value;
    aqlrt_args *args = args_of("count");
    OK(aqlrt_module_variable_size(module, "counter", &size));
    OK(aqlrt_module_variable_read(module, "counter", &value, size));
    EXPECT(size == sizeof value && value == 40);
    value = 7;
    OK(aqlrt_module_variable_write(module, "counter", &value, size));
    OK(aqlrt_stream_launch(stream, args, &(aqlrt_grid){.items = {5}, .group = {5}}, NULL));
    OK(aqlrt_module_variable_read(module, "counter", &value, size));
    EXPECT(value == 12);
    FAILS(aqlrt_module_variable_read(module, "counter", &value, 2), INVALID_ARGUMENT, "4 bytes, not 2");
    FAILS(aqlrt_module_variable_size(module, "countr", &size), NOT_FOUND, "counter");
    aqlrt_args_free(args);
}

static void cooperation(void) {
    aqlrt_kernel *kernel;
    aqlrt_fence *done;
    uint32_t groups, with_lds;
    int value = 0;
    aqlrt_grid grid = {.items = {256}, .group = {256}};
    OK(aqlrt_kernel_find(module, "count", &kernel));
    OK(aqlrt_kernel_resident_groups(kernel, &grid, &groups));
    grid.lds_size = 65536;
    OK(aqlrt_kernel_resident_groups(kernel, &grid, &with_lds));
    EXPECT(with_lds > 0 && with_lds < groups);
    FAILS(aqlrt_kernel_resident_groups(kernel, NULL, &groups), INVALID_ARGUMENT, "`grid` is NULL");
    aqlrt_kernel_free(kernel);

    aqlrt_args *args = args_of("count");
    OK(aqlrt_module_variable_write(module, "counter", &value, sizeof value));
    grid.items[0] = 256 * (with_lds + 1);
    FAILS(aqlrt_stream_launch_cooperative(stream, args, &grid, NULL), LAUNCH_REFUSED, "cooperative");
    grid.items[0] = 256 * with_lds;
    OK(aqlrt_stream_launch_cooperative(stream, args, &grid, &done));
    OK(aqlrt_fence_wait(done, AQLRT_FOREVER));
    OK(aqlrt_module_variable_read(module, "counter", &value, sizeof value));
    EXPECT(value == (int)grid.items[0]);
    aqlrt_fence_free(done);
    aqlrt_args_free(args);
}

static void fences(void) {
    aqlrt_stream *follower, *raiser;
    aqlrt_fence *stalled, *following;
    aqlrt_buffer *flag = upload(&(int){0}, sizeof(int));
    aqlrt_args *await = args_of("await"), *raise = args_of("raise"), *trap = args_of("trap");
    OK(aqlrt_stream_synchronize(stream));
    OK(aqlrt_stream_create(device, &follower));
    OK(aqlrt_stream_create(device, &raiser));
    OK(aqlrt_args_set_buffer(await, 0, flag, 0, false));
    OK(aqlrt_args_set_value(raise, 0, &(uint64_t){aqlrt_buffer_address(flag)}, 8));
    OK(aqlrt_stream_launch(stream, await, &ONE, &stalled));
    OK(aqlrt_stream_wait_for(follower, stalled));
    OK(aqlrt_stream_fence(follower, &following));
    FAILS(aqlrt_fence_wait(stalled, 0), TIMEOUT, "not finished");
    FAILS(aqlrt_fence_wait(following, 10000000), TIMEOUT, "10ms, as await is still running");
    OK(aqlrt_stream_launch(raiser, raise, &ONE, NULL));
    OK(aqlrt_fence_wait(following, AQLRT_FOREVER));
    OK(aqlrt_fence_wait(stalled, 0));

    OK(aqlrt_stream_launch(raiser, trap, &ONE, NULL));
    FAILS(aqlrt_stream_synchronize(raiser), FAULT, "trap");
    OK(aqlrt_stream_synchronize(stream));
    aqlrt_fence_free(stalled);

    aqlrt_buffer *never = upload(&(int){0}, sizeof(int));
    OK(aqlrt_args_set_buffer(await, 0, never, 0, false));
    OK(aqlrt_stream_launch(follower, await, &ONE, &stalled));
    OK(aqlrt_fence_cancel_stream(stalled));
    FAILS(aqlrt_stream_synchronize(follower), CANCELLED, "cancelled");
    aqlrt_buffer_free(never);
    aqlrt_fence_free(stalled);
    aqlrt_fence_free(following);
    aqlrt_args_free(await);
    aqlrt_args_free(raise);
    aqlrt_args_free(trap);
    aqlrt_buffer_free(flag);
    aqlrt_stream_free(follower);
    aqlrt_stream_free(raiser);
}

static void expect_text(const aqlrt_buffer *buffer, const char *expected) {
    char text[32] = {0};
    OK(aqlrt_buffer_read(stream, buffer, 0, text, aqlrt_buffer_size(buffer)));
    EXPECT(!strcmp(text, expected));
}

static void copies(void) {
    aqlrt_stream *copier;
    aqlrt_buffer *host, *rest, *block, *letters = upload("abcdefghi", 9);
    void *pointer, *lent;
    OK(aqlrt_stream_create_for_copies(device, &copier));
    OK(aqlrt_buffer_create_pinned(device, 9, &host));
    OK(aqlrt_buffer_create_unzeroed(copier, 4, &block));
    OK(aqlrt_buffer_copy_within(copier, letters, 1, 0, 4));
    aqlrt_rectangle corner = {.destination_pitch = 2, .source_offset = 4, .source_pitch = 3, .width = 2, .height = 2};
    OK(aqlrt_buffer_copy_pitched(copier, block, letters, &corner));
    expect_text(block, "dfhi");
    OK(aqlrt_buffer_fill(copier, letters, 5, 4, "xy", 2));
    OK(aqlrt_buffer_copy(copier, host, 0, letters, 0, 9));
    OK(aqlrt_buffer_split(host, 5, &rest));
    OK(aqlrt_buffer_host_pointer(rest, true, &pointer));
    EXPECT(!memcmp(pointer, "xyxy", 4));
    memcpy(pointer, "1234", 4);
    OK(aqlrt_buffer_copy(stream, block, 0, rest, 0, 4));
    expect_text(block, "1234");
    expect_text(host, "aabcd");

    aqlrt_buffer *adopted;
    OK(aqlrt_serve_hip());
    OK(aqlrt_buffer_lend(block, false, &lent));
    OK(aqlrt_buffer_adopt(device, (char *)lent + 1, 2, NULL, NULL, &adopted));
    expect_text(adopted, "23");
    aqlrt_buffer_free(adopted);
    FAILS(aqlrt_buffer_adopt(device, &corner, 2, NULL, NULL, &adopted), INVALID_ARGUMENT, "is not GPU memory");

    aqlrt_args *count = args_of("count");
    corner.height = 3;
    FAILS(aqlrt_buffer_copy_pitched(copier, block, letters, &corner), INVALID_ARGUMENT, "3 rows of 2");
    FAILS(aqlrt_buffer_fill(copier, letters, 0, 9, "xy", 2), INVALID_ARGUMENT, "whole number of patterns");
    FAILS(aqlrt_buffer_host_pointer(block, false, &pointer), INVALID_ARGUMENT, "aqlrt_buffer_create_pinned");
    FAILS(aqlrt_stream_launch(copier, count, &ONE, NULL), INVALID_ARGUMENT, "a copy stream takes no launches");
    OK(aqlrt_stream_cancel(copier));
    FAILS(aqlrt_stream_synchronize(copier), CANCELLED, "cancelled");
    aqlrt_args_free(count);
    aqlrt_buffer_free(host);
    aqlrt_buffer_free(rest);
    aqlrt_buffer_free(block);
    aqlrt_buffer_free(letters);
    aqlrt_stream_free(copier);
}

static void growth(void) {
    aqlrt_buffer *growing, *none, *fixed = upload("a", 1);
    OK(aqlrt_buffer_create_growable(device, (size_t)1 << 40, &growing));
    uint64_t address = aqlrt_buffer_address(growing);
    OK(aqlrt_buffer_resize(stream, growing, 2));
    OK(aqlrt_buffer_write(stream, growing, 0, "go", 2));
    OK(aqlrt_buffer_resize(stream, growing, 5 << 20));
    OK(aqlrt_buffer_resize(stream, growing, 9));
    OK(aqlrt_buffer_shrink_to_fit(growing));
    expect_text(growing, "go");
    EXPECT(aqlrt_buffer_address(growing) == address && aqlrt_buffer_size(growing) == 9);
    FAILS(aqlrt_buffer_resize(stream, fixed, 2), INVALID_ARGUMENT, "aqlrt_buffer_create_growable");
    FAILS(aqlrt_buffer_split(growing, 1, &none), INVALID_ARGUMENT, "cannot be split");
    aqlrt_buffer_free(growing);
    aqlrt_buffer_free(fixed);
}

static void graphs(void) {
    float numbers[2] = {1, 3};
    uint64_t nanoseconds;
    aqlrt_graph *graph;
    aqlrt_fence *start, *replayed, *end;
    aqlrt_buffer *buffer = upload(numbers, sizeof numbers);
    aqlrt_args *scale = args_of("scale"), *count = args_of("count");
    OK(aqlrt_args_set_buffer(scale, 0, buffer, 0, true));
    OK(aqlrt_args_set_value(scale, 1, &(float){2}, 4));
    FAILS(aqlrt_stream_end_capture(stream, &graph), INVALID_ARGUMENT, "not capturing");
    OK(aqlrt_stream_begin_capture(stream));
    OK(aqlrt_buffer_copy_within(stream, buffer, 4, 0, 4));
    OK(aqlrt_stream_launch(stream, scale, &ONE, NULL));
    FAILS(aqlrt_stream_synchronize(stream), INVALID_ARGUMENT, "captured");
    OK(aqlrt_stream_end_capture(stream, &graph));
    EXPECT(aqlrt_graph_launch_count(graph) == 1 && aqlrt_graph_launch_count(NULL) == 0);

    OK(aqlrt_stream_timed_fence(stream, &start));
    OK(aqlrt_stream_replay(stream, graph, NULL));
    OK(aqlrt_args_set_value(scale, 1, &(float){5}, 4));
    OK(aqlrt_graph_set_launch(graph, 0, scale, &(aqlrt_grid){.items = {2}, .group = {2}}));
    FAILS(aqlrt_graph_set_launch(graph, 0, count, NULL), INVALID_ARGUMENT, "these arguments are for count");
    FAILS(aqlrt_graph_set_launch(graph, 1, NULL, &ONE), INVALID_ARGUMENT, "no launch 1");
    OK(aqlrt_stream_replay(stream, graph, &replayed));
    aqlrt_graph_free(graph);
    OK(aqlrt_stream_launch(stream, scale, &(aqlrt_grid){.items = {0}, .group = {64}}, NULL));
    OK(aqlrt_stream_timed_fence(stream, &end));
    OK(aqlrt_fence_elapsed(start, end, &nanoseconds));
    FAILS(aqlrt_fence_elapsed(start, replayed, &nanoseconds), INVALID_ARGUMENT, "has no time");
    OK(aqlrt_buffer_read(stream, buffer, 0, numbers, sizeof numbers));
    EXPECT(nanoseconds > 0 && numbers[0] == 10 && numbers[1] == 10);
    aqlrt_fence_free(start);
    aqlrt_fence_free(replayed);
    aqlrt_fence_free(end);
    aqlrt_args_free(scale);
    aqlrt_args_free(count);
    aqlrt_buffer_free(buffer);
}

int main(int argc, char **argv) {
    static char code[1 << 20];
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
    EXPECT(file);
    size_t size = fread(code, 1, sizeof code, file);
    fclose(file);

    devices();
    OK(aqlrt_device_open(0, &device));
    OK(aqlrt_module_load(device, code, size, &module));
    OK(aqlrt_stream_create(device, &stream));
    reflection();
    buffers();
    launches();
    variables();
    cooperation();
    fences();
    copies();
    growth();
    graphs();
    aqlrt_device_free(device);
    aqlrt_module_free(module);
    aqlrt_stream_free(stream);
    puts("ok");
}
