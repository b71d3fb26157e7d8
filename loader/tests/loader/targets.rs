//! Target ids. `scripts/interop targets` checks the whole table against clang.

use aqlrt_loader::{Features, Processor, Setting, Target};

use crate::*;

#[test]
fn every_processor_is_found_by_name_number_and_version() {
    for processor in Processor::all() {
        let (major, minor, stepping) = processor.version();
        assert_eq!(Processor::from_name(processor.name()), Some(processor));
        assert_eq!(Processor::from_machine(processor.machine()).map(Processor::name), Some(processor.name()));
        if !processor.is_generic() {
            assert_eq!(processor.name(), format!("gfx{major}{minor:x}{stepping:x}"));
            assert_eq!(Processor::from_version(major, minor, stepping), Some(processor));
        }
    }
    assert_eq!(Processor::from_version(9, 4, 0), None);
}

#[test]
fn gfx1032_has_both_wave_sizes_and_no_xnack() {
    let gfx1032 = Processor::from_machine(0x38).unwrap();
    assert_eq!((gfx1032.name(), gfx1032.features()), ("gfx1032", Features::WAVE32 | Features::WAVE64));
    assert_eq!(Target::new(gfx1032).with_xnack(true).xnack(), Setting::Unsupported);
}

#[test]
fn generic_targets_have_the_members_that_llvm_documents() {
    let documented = [
        ("gfx9-generic", "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c"),
        ("gfx9-4-generic", "gfx942 gfx950"),
        ("gfx10-1-generic", "gfx1010 gfx1011 gfx1012 gfx1013"),
        ("gfx10-3-generic", "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036"),
        ("gfx11-generic", "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153"),
        ("gfx12-generic", "gfx1200 gfx1201"),
    ];
    assert_eq!(Processor::all().filter(|processor| processor.is_generic()).count(), documented.len());
    for (generic, members) in documented {
        let listed: Vec<_> = target(generic).processor().members().map(Processor::name).collect();
        assert_eq!(listed.join(" "), members);
        for chip in Processor::all().filter(|processor| !processor.is_generic()) {
            assert_eq!(
                target(generic).runs_on(chip.into()),
                listed.contains(&chip.name()),
                "{generic} on {chip}"
            );
        }
    }
    assert!(!target("gfx908").processor().is_related_to(target("gfx90a").processor()));
}

#[test]
fn settings_must_agree_where_the_code_states_them() {
    for (code, device, runs) in [
        ("gfx90a", "gfx90a:sramecc+:xnack+", true),
        ("gfx90a:xnack-", "gfx90a:sramecc+:xnack-", true),
        ("gfx90a:xnack-", "gfx90a:sramecc+:xnack+", false),
        ("gfx90a:sramecc+", "gfx90a:sramecc-:xnack-", false),
        ("gfx90a:xnack+", "gfx90a", false),
        ("gfx9-generic:xnack-", "gfx906:sramecc+:xnack-", true),
        ("gfx1030", "gfx10-3-generic", false),
    ] {
        assert_eq!(target(code).runs_on(target(device)), runs, "{code} on {device}");
    }
}

#[test]
fn ids_print_in_canonical_order() {
    assert_eq!(target("amdgcn-amd-amdhsa--gfx90a:xnack+:sramecc-").to_string(), "gfx90a:sramecc-:xnack+");
}

#[test]
fn a_bad_id_says_why() {
    for (text, reason) in [
        ("gfx110", "gfx1100"),
        ("", "no processor"),
        ("gfx1032:xnack+", "gfx1032 has no xnack"),
        ("gfx90a:xnack", "not one of xnack+"),
        ("gfx90a:xnack+:xnack-", "twice"),
    ] {
        assert_says(&text.parse::<Target>().unwrap_err(), &[reason]);
    }
}
