//! Every wrapping gives the same code, the best image wins, and a wrong file is named.

use aqlrt_loader::{CodeObject, Container, Content, Error, Limit, Processor, for_each_image};

use crate::wrap::{GFX1032, ZLIB, ZSTD, bundle, compressed, host_file, offload_binary};
use crate::*;

const TRIPLE: &str = "amdgcn-amd-amdhsa";
const E_TYPE: usize = 16;
const E_MACHINE: usize = 18;
const E_FLAGS: usize = 48;

fn image_of(file: &[u8]) -> Vec<u8> {
    let code = CodeObject::select(file, target("gfx1032"), None).unwrap();
    let mut image = vec![0xaa; code.image_size()];
    code.write_image(&mut image, 0x1000, |_| None).unwrap();
    image
}

fn chosen(file: &[u8], device: &str, stand_in: Option<&str>) -> String {
    let stand_in = stand_in.map(|name| Processor::from_name(name).unwrap());
    CodeObject::select(file, target(device), stand_in).unwrap().target().to_string()
}

#[test]
fn every_container_gives_the_same_image() {
    let plain =
        bundle(&[("hip-nvptx64-nvidia-cuda--sm_80", b".version 8.0"), (GFX1032, V6), ("other", NAMES)]);
    let unrelated = bundle(&[("other", NAMES)]);
    let binaries =
        [offload_binary(TRIPLE, "gfx10-3-generic", GENERIC), offload_binary(TRIPLE, "gfx1032", V6)].concat();
    let mut files = vec![
        CLANG_BUNDLE.to_vec(),
        host_file(".hip_fatbin", &plain),
        host_file(".hip_fatbin", CLANG_BUNDLE),
        host_file(".llvm.offloading", &binaries),
        offload_binary(TRIPLE, "gfx1032", &plain),
        [&unrelated[..], &[0; 100], &plain, &[0]].concat(),
        binaries,
    ];
    for version in 1..=3 {
        for method in [ZLIB, ZSTD] {
            let (first, second) =
                (compressed(version, method, &unrelated), compressed(version, method, &plain));
            files.extend([[&first[..], &second, &[0; 7], &first].concat(), second]);
        }
    }
    files.push(plain);
    for (index, file) in files.iter().enumerate() {
        assert!(image_of(file) == image_of(V6), "file {index}");
    }
}

#[test]
fn the_bundles_of_several_source_files_load_as_one() {
    let file = [bundle(&[(GFX1032, V6), (GFX1032, V5)]), compressed(3, ZSTD, &bundle(&[(GFX1032, OPENCL)]))]
        .concat();
    let code = CodeObject::select(&file, target("gfx1032"), None).unwrap();
    assert_eq!(code.exports().kernels().len(), 5 + 2);
    let image = image_of(&file);
    for name in ["pointer_and_char", "stage"] {
        let kernel = code.exports().kernel(name).unwrap();
        assert_eq!(
            &image[kernel.descriptor_offset() as usize..][..64],
            bytemuck::bytes_of(kernel.descriptor())
        );
    }
    assert!(image.ends_with(&image_of(OPENCL)));
    assert_eq!((image.len() - image_of(OPENCL).len()) % 4096, 0);
}

#[test]
fn a_name_in_two_bundles_is_taken_from_the_better_match() {
    let file = [bundle(&[("generic", GENERIC)]), bundle(&[(GFX1032, V6)])].concat();
    let code = CodeObject::select(&file, target("gfx1032"), None).unwrap();
    for name in ["nothing", "nothing.kd"] {
        assert_eq!(code.exports().kernel(name).unwrap().target(), target("gfx1032"));
    }
}

#[test]
fn exact_comes_before_generic_and_features_must_match() {
    assert_eq!(chosen(CLANG_BUNDLE, "gfx1032", None), "gfx1032");
    assert_eq!(chosen(CLANG_BUNDLE, "gfx1030", None), "gfx10-3-generic");
    assert_eq!(chosen(CLANG_BUNDLE, "gfx90a:sramecc+:xnack+", None), "gfx90a:xnack+");
    assert_eq!(chosen(CLANG_BUNDLE, "gfx90a:sramecc-:xnack-", None), "gfx90a:xnack-");

    let with_features = |bits: u8| patched(BY_HAND, E_FLAGS + 1, &[bits]);
    let file = bundle(&[("any", BY_HAND), ("ecc", &with_features(0xd)), ("both", &with_features(0xe))]);
    assert_eq!(chosen(&file, "gfx90a:sramecc+:xnack-", None), "gfx90a:sramecc+:xnack-");
    assert_eq!(chosen(&file, "gfx90a:sramecc+:xnack+", None), "gfx90a:sramecc+");
    assert_eq!(chosen(&file, "gfx90a:sramecc-:xnack-", None), "gfx90a");
}

#[test]
fn a_relatives_code_is_accepted_only_on_request_and_last() {
    let gfx1030 = patched(V6, E_FLAGS, &[0x36]);
    assert!(matches!(refusal(&gfx1030), Error::NoMatchingImage { .. }));
    assert_eq!(chosen(&gfx1030, "gfx1032", Some("gfx1030")), "gfx1030");
    assert_eq!(
        chosen(&bundle(&[("a", &gfx1030), ("b", GENERIC)]), "gfx1031", Some("gfx1030")),
        "gfx10-3-generic"
    );
    let error = CodeObject::select(&gfx1030, target("gfx1100"), Processor::from_name("gfx1030")).unwrap_err();
    assert_says(&error, &["gfx1030 code cannot be allowed on gfx1100"]);
}

#[test]
fn a_mismatch_lists_both_sides() {
    let error = CodeObject::select(CLANG_BUNDLE, target("gfx942:sramecc+:xnack-"), None).unwrap_err();
    assert_eq!(
        error.to_string(),
        "no code for gfx942:sramecc+:xnack-: the file has gfx10-3-generic, gfx1032, gfx90a:xnack+, \
         gfx90a:xnack-; build it with --offload-arch=gfx942 (or -mcpu=gfx942)"
    );
    assert_says(
        &refusal(&offload_binary("nvptx64-nvidia-cuda", "sm_80", b"ptx")),
        &["nvptx64-nvidia-cuda--sm_80"],
    );
}

#[test]
fn only_the_chosen_image_is_parsed() {
    assert_eq!(chosen(&bundle(&[("cut", &GENERIC[..100]), (GFX1032, V6)]), "gfx1032", None), "gfx1032");
}

#[test]
fn images_are_listed_with_their_places() {
    let file = host_file(
        ".hip_fatbin",
        &[bundle(&[("a", V4)]), compressed(2, ZLIB, &bundle(&[("b", V5)]))].concat(),
    );
    let mut seen = Vec::new();
    for_each_image(&file, |image| {
        let in_place = image.file_offset.map(|offset| file[offset..].starts_with(image.bytes));
        seen.push((image.label.to_owned(), image.bundle, in_place, image.containers.to_vec()));
    })
    .unwrap();
    use Container::{Bundle, HostFile, Zlib};
    assert_eq!(seen[0], ("a".into(), Some(0), Some(true), vec![HostFile, Bundle]));
    assert_eq!(seen[1..], [("b".into(), Some(1), None, vec![HostFile, Zlib, Bundle])]);
}

#[test]
fn a_wrong_file_is_named_with_its_cure() {
    let unlinked = patched(V6, E_TYPE, &[1]);
    let cases: [(&[u8], Content, &str); 17] = [
        (b"", Content::Empty, "download"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n",
            Content::GitLfsPointer,
            "git lfs pull",
        ),
        ("// größe\nkernel void k() {}\n\0".as_bytes(), Content::Text, "clang -target"),
        (b"//\n.version 8.0\n.target sm_80\n", Content::Ptx, "NVIDIA"),
        (&patched(V6, E_MACHINE, &[190]), Content::Cubin, "NVIDIA"),
        (&host_file(".nv_fatbin", b"x"), Content::Cubin, "NVIDIA"),
        (b"BC\xc0\xde\x35\x14", Content::Bitcode, "compile it"),
        (&bundle(&[(GFX1032, b"BC\xc0\xde")]), Content::Bitcode, "compile it"),
        (&unlinked, Content::UnlinkedObject, "ld.lld -shared"),
        (&offload_binary(TRIPLE, "gfx1032", &unlinked), Content::UnlinkedObject, "ld.lld -shared"),
        (&host_file("__CLANG_OFFLOAD_BUNDLE__hip-amdgcn", b"x"), Content::UnlinkedDeviceCode, "--hip-link"),
        (&patched(V6, 7, &[65]), Content::OtherAbi, "amdhsa"),
        (&patched(V6, 40, &[0; 8]), Content::NoSections, "--strip-sections"),
        (&host_file(".text", b"x"), Content::HostProgram, "--offload-arch"),
        (b"!<arch>\n", Content::Archive, "unpack"),
        (&bundle(&[]), Content::NoImages, "--offload-arch"),
        (&[0; 100], Content::Unknown, "code object"),
    ];
    for (file, content, cure) in cases {
        assert_eq!(refusal(file), Error::NotLoadable(content));
        assert_says(&refusal(file), &[cure]);
    }
}

#[test]
fn unsupported_versions_are_named() {
    for (abi, version) in [(0, "version 2"), (1, "version 3"), (5, "version 7")] {
        assert_says(&refusal(&patched(V6, 8, &[abi])), &["code object", version, "-mcode-object-version"]);
    }
    assert_says(&refusal(&compressed(4, ZSTD, V6)), &["compressed bundle version 4"]);
    assert_says(&refusal(&patched(&offload_binary(TRIPLE, "", V6), 4, &[9])), &["offload binary version 9"]);
    assert_eq!(refusal(&patched(V6, E_FLAGS, &[0x7f])), Error::UnknownMachine(0x7f));
    assert_says(&refusal(&patched(GENERIC, E_FLAGS + 3, &[0])), &["generic version"]);
}

#[test]
fn nesting_and_decompressed_size_are_limited() {
    let nested = |depth| (0..depth).fold(V6.to_vec(), |inner, _| bundle(&[(GFX1032, &inner)]));
    assert_eq!(chosen(&nested(8), "gfx1032", None), "gfx1032");
    assert_eq!(refusal(&nested(9)), Error::PastLimit { limit: Limit::Nesting, value: 9 });

    let claiming = |size: u64| refusal(&patched(CLANG_BUNDLE, 16, &size.to_le_bytes()));
    assert_eq!(claiming(1 << 40), Error::PastLimit { limit: Limit::BundleSize, value: 1 << 40 });
    assert_says(&claiming(1 << 30), &["does not hold the 1073741824 bytes"]);
    assert_says(&claiming(100), &["does not hold the 100 bytes"]);
}

#[test]
fn entries_that_share_bytes_are_refused() {
    let file = bundle(&[("a", V6), ("b", V6)]);
    let first = 32 + 24 + "host-x86_64-unknown-linux-gnu-".len();
    assert_says(&refusal(&patched(&file, first + 25, &file[first..][..8])), &["overlap"]);
}
