// build: arguments_v4.hsaco gfx1032 -mcode-object-version=4 -s
// build: arguments_v5.hsaco gfx1032 -mcode-object-version=5 -s
// build: arguments_v6.hsaco gfx1032 -mcode-object-version=6 -s
// build: arguments_generic.hsaco gfx10-3-generic -s
// build: arguments.bundle gfx10-3-generic,gfx1032,gfx90a:xnack+,gfx90a:xnack- --compress -s

#define KERNEL __attribute__((amdgpu_kernel, visibility("protected"))) void

typedef _Float16 half2 __attribute__((ext_vector_type(2)));
typedef __bf16 bfloat2 __attribute__((ext_vector_type(2)));
typedef float float8 __attribute__((ext_vector_type(8)));

struct Record {
    char tag;
    double weight;
    short count;
};

int sink;

static int first_hidden_word(void) {
    return *(const __attribute__((address_space(4))) int *)__builtin_amdgcn_implicitarg_ptr();
}

KERNEL pointer_and_char(int *out, char value) { *out = value + first_hidden_word(); }

KERNEL only_hidden(void) { sink = first_hidden_word(); }

KERNEL only_explicit(int *out, char value) { *out = value; }

KERNEL nothing(void) {}

KERNEL every_type(char a, _Float16 b, __bf16 c, half2 d, bfloat2 e, struct Record f, float8 g, double *out) {
    *out = a + (float)b + (float)c + (float)d.y + (float)e.y + f.weight + g.s7;
}
