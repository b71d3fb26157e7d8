//! Our own headers, which are written out for each compilation.

use crate::Language;

/// A path and its contents.
type Header = (&'static str, &'static str);

macro_rules! embedded {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../../include/", $path)))),*] };
}

const OURS: &[Header] = embedded![
    "aqlrt/assert.h",
    "aqlrt/base.h",
    "aqlrt/hip.h",
    "aqlrt/hip/atomics.h",
    "aqlrt/hip/bits.h",
    "aqlrt/hip/half.h",
    "aqlrt/hip/libc.h",
    "aqlrt/hip/maths.h",
    "aqlrt/hip/vectors.h",
    "aqlrt/hip/warp.h",
    "aqlrt/hostcall.h",
    "aqlrt/libm.h",
    "aqlrt/maths.h",
    "aqlrt/maths_of_one_type.h",
    "aqlrt/opencl.h",
    "aqlrt/opencl/conversions.h",
    "aqlrt/opencl/floats.h",
    "aqlrt/opencl/groups.h",
    "aqlrt/opencl/integers.h",
    "aqlrt/opencl/memory.h",
    "aqlrt/printf_buffer.h",
];

const HALF_NAMES: &str = "using half = __half;\nusing half2 = __half2;\n";

/// What stands for HIP's and CUDA's headers. The rest of them is in `aqlrt/hip.h`, which is always included.
const FOR_HIP: &[Header] = &[
    ("hip/hip_runtime.h", ""),
    ("hip/hip_vector_types.h", ""),
    ("hip/hip_fp16.h", HALF_NAMES),
    ("hip/hip_bf16.h", ""),
    ("hip/hip_bfloat16.h", ""),
    ("cuda.h", ""),
    ("cuda_runtime.h", ""),
    ("device_launch_parameters.h", ""),
    ("vector_types.h", ""),
    ("cuda_fp16.h", HALF_NAMES),
    ("cuda_bf16.h", ""),
];

/// What freestanding C lacks of the C library.
const FOR_C: &[Header] = &[
    ("assert.h", "#include \"aqlrt/assert.h\"\n"),
    ("math.h", "#include \"aqlrt/libm.h\"\n"),
    ("string.h", "#include <stddef.h>\n#define memcpy __builtin_memcpy\n#define memset __builtin_memset\n"),
    (
        "stdio.h",
        "#include \"aqlrt/printf_buffer.h\"\n__attribute__((format(printf, 1, 2))) int printf(const char *, ...);\n",
    ),
];

/// Those that a source may name.
pub(super) fn public(language: Language) -> &'static [Header] {
    match language {
        Language::Hip | Language::Cuda => FOR_HIP,
        Language::C => FOR_C,
        _ => &[],
    }
}

pub(super) fn private() -> &'static [Header] {
    OURS
}
