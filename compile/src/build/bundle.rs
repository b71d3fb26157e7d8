//! Writes the uncompressed format of LLVM's "Clang Offload Bundler".

use aqlrt_loader::Target;

const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
/// The linker puts a program's bundles at multiples of this, so readers look for the next one there.
const ALIGNMENT: usize = 4096;

/// Adds a bundle with an image for each target to the end of a file.
pub(super) fn append(file: &mut Vec<u8>, images: &[(Target, &[u8])]) {
    let ids: Vec<_> = images.iter().map(|(target, _)| format!("hipv4-amdgcn-amd-amdhsa--{target}")).collect();
    let header_size = MAGIC.len() + 8 + ids.iter().map(|id| 24 + id.len()).sum::<usize>();
    let mut header = [MAGIC, &(images.len() as u64).to_le_bytes()].concat();
    let mut body = Vec::new();
    for (id, (_, image)) in ids.iter().zip(images) {
        let offset = (header_size + body.len()).next_multiple_of(8);
        header.extend(
            [offset, image.len(), id.len()].into_iter().flat_map(|number| (number as u64).to_le_bytes()),
        );
        header.extend(id.as_bytes());
        body.resize(offset - header_size, 0);
        body.extend(*image);
    }
    file.resize(file.len().next_multiple_of(ALIGNMENT), 0);
    file.extend(header.iter().chain(&body));
}
