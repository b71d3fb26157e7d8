//! C++ names. `names.tsv` has mangled names, each with what `llvm-cxxfilt` prints for it.

use aqlrt_loader::demangle;
use proptest::prelude::*;

fn examples() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("names.tsv").lines().map(|line| line.split_once('\t').unwrap())
}

#[test]
fn names_read_as_llvm_prints_them() {
    for (mangled, declaration) in examples() {
        assert_eq!(demangle(mangled).as_deref(), Some(declaration));
    }
    assert_eq!(demangle("_ZL4fillPf.intern.1a").unwrap(), "fill(float*) (.intern.1a)");
}

#[test]
fn a_signature_with_rare_grammar_is_left_out() {
    assert_eq!(demangle("_Z7deducedIiEDTcmplfp_Li1Ecvv_EET_").unwrap(), "deduced<int>(...)");
}

#[test]
fn other_names_are_left_alone() {
    for name in ["", "f", "_Z", "_Z9short", "_Z1é", "_ZS_", "_Z99999999999999999999x"] {
        assert_eq!(demangle(name), None, "{name}");
    }
}

#[test]
fn a_name_that_would_expand_without_bound_stays_mangled() {
    // Each parameter is a template of the one before, twice.
    let parameters: String =
        ('0'..='9').chain('A'..='Z').map(|index| format!("S_IS{index}_S{index}_E")).collect();
    assert_eq!(demangle("_Z1f1aIiES_IS0_S0_E").unwrap(), "f(a<int>, a<a<int>, a<int>>)");
    assert_eq!(demangle(&format!("_Z1f1aIiE{parameters}")), None);
}

#[test]
fn endless_nesting_takes_neither_time_nor_stack() {
    for unit in ["1aIL", "1aIL_Z", "1aI", "cvT_I", "CI1", "Z", "P", "J", "Xnt", "S_I", "N1aI", "PF", "Apl"] {
        assert_eq!(demangle(&format!("_Z1fI{}", unit.repeat(100_000))), None, "{unit}");
    }
    assert_eq!(demangle(&format!("_ZN{}E", "1a".repeat(100_000))), None);
}

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn spliced_names_give_bounded_text(
        halves in prop::array::uniform2((prop::sample::select(examples().collect::<Vec<_>>()), any::<prop::sample::Index>())),
    ) {
        let [(head, _), (_, tail)] = halves.map(|((name, _), cut)| name.split_at(cut.index(name.len())));
        let name = [head, tail].concat();
        prop_assert!(demangle(&name).is_none_or(|text| !text.is_empty() && text.len() <= 128 * name.len()));
    }
}
