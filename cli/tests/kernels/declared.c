// build: declared.hsaco gfx1032 -g -fdebug-compilation-dir=.
// build: endless_constructor.hsaco gfx1032 -DENDLESS -s

typedef float float4 __attribute__((ext_vector_type(4)));

struct Record {
    signed char tag;
    double weight;
    short counts[2];
};

__attribute__((amdgpu_kernel, visibility("protected"))) void unpack(struct Record record, _Float16 half, const int *in,
                                                                    float4 *out) {
    out[0] = (float4){record.tag, record.weight, record.counts[1], half};
    out[1].x = in[1];
}

#ifdef ENDLESS
volatile int is_done;

__attribute__((constructor)) static void wait(void) {
    while (!is_done)
        ;
}
#endif
