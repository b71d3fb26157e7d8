//! What can be told of a source without the preprocessor.

use super::headers;
use crate::Language;

/// Words by which a text can depend on more than itself. The last is a trigraph that joins lines.
const OUTSIDE: [&str; 7] = ["include", "import", "embed", "incbin", "__DATE", "__TIME", "??/"];

/// What follows the word in a line that is an `#include`.
fn included(line: &str) -> Option<&str> {
    line.trim_start_matches('\u{feff}')
        .trim()
        .strip_prefix('#')?
        .trim_start()
        .strip_prefix("include")
        .map(str::trim)
}

pub(super) fn has_includes(text: &str) -> bool {
    text.lines().any(|line| included(line).is_some())
}

/// Whether it includes CUDA's headers and none of HIP's, which a source that is written for both also names.
pub(super) fn is_cuda(text: &str) -> bool {
    let names = ["cuda.h", "cuda_runtime.h", "cuda_fp16.h", "cuda_bf16.h"];
    let headers = || text.lines().filter_map(included).filter_map(|rest| rest.split(['<', '>', '"']).nth(1));
    headers().any(|header| names.contains(&header)) && !headers().any(|header| header.starts_with("hip/"))
}

/// Whether the text surely reads no file but our own headers. When in doubt it says no.
pub(super) fn is_self_contained(text: &str, language: Language) -> bool {
    let is_ours = |line: &&str| {
        let name = included(line).and_then(|rest| rest.strip_prefix('<')?.strip_suffix('>'));
        headers::public(language).iter().any(|(path, _)| name == Some(path))
    };
    let rest = text.lines().filter(|line| !is_ours(line));
    // A backslash may join two halves of a word, and so may `##` or two strings for the assembler.
    let joined: String = rest.flat_map(|line| line.split(['\\', '#', '"', ' ', '\t', '\r'])).collect();
    !OUTSIDE.iter().any(|word| joined.contains(word))
}

/// Whether OpenCL C could name a conversion such as `convert_int_rte`, itself or through a header or pasted words.
pub(super) fn may_name_a_rounding(text: &str) -> bool {
    ["_rt", "##", "include", "\\\n"].iter().any(|part| text.contains(part))
}
