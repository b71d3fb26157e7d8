//! The loaded image: segments, variables and relocations.

use aqlrt_loader::{CodeObject, Error, Result};

use crate::*;

const BASE: u64 = 0x7f12_3456_7000;
const FROM_HOST: u64 = 0x7abc_0000_1000;

fn load(file: &[u8], from_host: Option<u64>) -> Result<Vec<u8>> {
    let code = CodeObject::parse(file)?;
    let mut image = vec![0xee; code.image_size()];
    code.write_image(&mut image, BASE, |name| from_host.filter(|_| name == "from_host"))?;
    Ok(image)
}

fn offset(name: &str) -> u64 {
    CodeObject::parse(LINKING).unwrap().exports().variable(name).unwrap().offset()
}

fn word(image: &[u8], name: &str) -> u64 {
    u64::from_le_bytes(*image[offset(name) as usize..].first_chunk().unwrap())
}

/// The object with another place or type for the relocation of `into_host`.
fn with_relocation(place: u64, kind: u8) -> Vec<u8> {
    let original = [&offset("into_host").to_le_bytes()[..], &[3, 0, 0, 0]].concat();
    let entry = LINKING.windows(original.len()).position(|window| window == original).unwrap();
    patched(LINKING, entry, &[&place.to_le_bytes()[..], &[kind]].concat())
}

#[test]
fn data_is_copied_and_bss_is_zeroed() {
    let image = load(LINKING, Some(FROM_HOST)).unwrap();
    let exports = CodeObject::parse(LINKING).unwrap().into_exports();
    let contents = |name| {
        let variable = exports.variable(name).unwrap();
        &image[variable.offset() as usize..][..variable.size() as usize]
    };
    assert_eq!(contents("table"), bytemuck::bytes_of(&[10, 20, 30, 40]));
    assert_eq!(contents("private_counter"), [3, 0, 0, 0]);
    assert_eq!(contents("zeroed"), [0; 4096 * 4]);
}

#[test]
fn variables_say_how_they_were_declared() {
    let exports = CodeObject::parse(LINKING).unwrap().into_exports();
    let [zeroed, limit, private] = ["zeroed", "limit", "private_counter"]
        .map(|name| &exports.variables()[exports.variable_position(name).unwrap()]);
    assert_eq!((zeroed.alignment(), zeroed.is_constant(), zeroed.is_exported()), (64, false, true));
    assert!(limit.is_constant() && !private.is_exported());
    assert_eq!(
        (exports.kernel_position("recursive"), exports.kernel_position("recursive.kd")),
        (Some(0), None)
    );
}

#[test]
fn pointers_follow_the_image_and_the_host() {
    let image = load(LINKING, Some(FROM_HOST)).unwrap();
    assert_eq!(word(&image, "third"), BASE + offset("table") + 8);
    assert_eq!(word(&image, "to_preemptible"), BASE + offset("preemptible"));
    assert_eq!(word(&image, "into_host"), FROM_HOST + 4);
    assert_eq!(word(&image, "maybe"), 0);
}

#[test]
fn each_image_of_a_program_is_relocated_to_its_own_place() {
    let first = patched(V6, 48, &[0x41]);
    let file = [wrap::bundle(&[("a", &first)]), wrap::bundle(&[("b", LINKING)])].concat();
    let code = CodeObject::select(&file, target("gfx1100"), None).unwrap();
    let mut image = vec![0; code.image_size()];
    code.write_image(&mut image, BASE, |_| Some(FROM_HOST)).unwrap();
    let [third, table] = ["third", "table"].map(|name| code.exports().variable(name).unwrap().offset());
    assert!(table > offset("table"));
    assert_eq!(image[third as usize..][..8], (BASE + table + 8).to_le_bytes());
}

#[test]
fn an_undefined_external_is_named() {
    assert_eq!(
        CodeObject::parse(LINKING).unwrap().externals().collect::<Vec<_>>(),
        ["from_host", "optional"]
    );
    assert_eq!(load(LINKING, None), Err(Error::UndefinedSymbol("from_host".into())));
}

#[test]
fn every_dynamic_relocation_type_is_applied() {
    let stored = |kind, address| {
        load(&with_relocation(offset("into_host"), kind), Some(address))
            .map(|image| word(&image, "into_host"))
    };
    assert_eq!(stored(0, FROM_HOST), Ok(0));
    assert_eq!(stored(1, FROM_HOST), Ok(0x1004));
    assert_eq!(stored(2, FROM_HOST), Ok(0x7abc));
    assert_eq!(stored(3, FROM_HOST), Ok(FROM_HOST + 4));
    assert_eq!(stored(6, 0xffff_0000), Ok(0xffff_0004));
    assert_eq!(stored(13, FROM_HOST), Ok(BASE + 4));
    assert_says(&stored(6, FROM_HOST).unwrap_err(), &["0x7abc00001004 does not fit in 32 bits"]);
    assert_says(&stored(10, FROM_HOST).unwrap_err(), &["type 10", "ld.lld -shared"]);
}

#[test]
fn a_relocation_outside_the_image_is_refused() {
    let end = CodeObject::parse(LINKING).unwrap().image_size() as u64;
    for place in [end - 4, end, u64::MAX - 3] {
        assert_says(
            &CodeObject::parse(&with_relocation(place, 3)).unwrap_err(),
            &["outside the loaded segments"],
        );
    }
}

#[test]
fn relocations_in_another_form_are_refused_and_not_ignored() {
    const SHT_RELR: usize = 19;
    assert_says(
        &refusal(&build::elf(224, 0x38, &[(".relr.dyn", SHT_RELR, &[0; 8])])),
        &["--pack-dyn-relocs"],
    );
}

#[test]
fn constructors_and_destructors_are_kernels() {
    let exports = CodeObject::parse(LINKING).unwrap().into_exports();
    assert_eq!(exports.init_kernels().map(Kernel::name).collect::<Vec<_>>(), ["amdgcn.device.init"]);
    assert_eq!(exports.fini_kernels().map(Kernel::name).collect::<Vec<_>>(), ["amdgcn.device.fini"]);
}

#[test]
fn code_is_followed_by_room_for_instruction_prefetch() {
    let file = build::code_object(&[]);
    let segment_size = usize::from_le_bytes(*file[64 + 40..].first_chunk().unwrap());
    assert_eq!(load(&file, None).unwrap()[segment_size..], [0; 1024]);
}

#[test]
fn a_short_or_misaligned_destination_is_refused() {
    let code = CodeObject::parse(V5).unwrap();
    let mut image = vec![0; code.image_size()];
    assert!(matches!(code.write_image(&mut image[1..], BASE, |_| None), Err(Error::BadDestination { .. })));
    assert!(matches!(code.write_image(&mut image, BASE + 256, |_| None), Err(Error::BadDestination { .. })));
}
