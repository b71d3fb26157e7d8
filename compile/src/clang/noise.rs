//! Removes the warnings that clang gives of sources that have nothing wrong with them.

use crate::Language;

fn is_noise(message: &str, language: Language) -> bool {
    // Clang 19 says this of all generic code.
    message.contains("code object v6 is still in development")
        // Clang 22 keeps a copy of each OpenCL kernel as an ordinary function, and warns of that copy's `local` variables.
        // The language allows those nowhere but in a kernel, and no flag turns this one warning off.
        || language == Language::OpenCl && message.ends_with("warning: local memory global used by non-kernel function")
}

/// Clang's count of its warnings goes too if any of them does, since it would be wrong.
pub(super) fn remove(diagnostics: &str, language: Language) -> String {
    let (mut kept, mut is_in_noise, mut has_removed) = (String::new(), false, false);
    for line in diagnostics.split_inclusive('\n') {
        // The lines that quote the source belong to the message above them.
        let is_quotation = line.split_once(" | ").is_some_and(|(margin, _)| {
            margin.chars().all(|character| character == ' ' || character.is_ascii_digit())
        });
        if !is_quotation {
            is_in_noise = is_noise(line.trim_end(), language);
            has_removed |= is_in_noise;
        }
        let is_count =
            line.starts_with(|first: char| first.is_ascii_digit()) && line.ends_with(" generated.\n");
        if !(is_in_noise || is_count && has_removed) {
            kept += line;
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    const OF_THE_COPY: &str = "a.cl:2:13: warning: local memory global used by non-kernel function\n    \
        2 | kernel void k() {\n      |             ^\n";
    const OF_THE_SOURCE: &str =
        "a.cl:1:2: warning: as asked [-W#warnings]\n    1 | #warning as asked\n      |  ^\n";

    #[test]
    fn a_false_warning_goes_with_its_quotation_and_the_count() {
        assert_eq!(remove(&format!("{OF_THE_COPY}1 warning generated.\n"), Language::OpenCl), "");
        let mixed = format!("{OF_THE_COPY}{OF_THE_SOURCE}{OF_THE_COPY}3 warnings generated.\n");
        assert_eq!(remove(&mixed, Language::OpenCl), OF_THE_SOURCE);
    }

    #[test]
    fn other_warnings_stay_whole() {
        for (warning, language) in [(OF_THE_SOURCE, Language::OpenCl), (OF_THE_COPY, Language::C)] {
            let diagnostics = format!("{warning}1 warning generated.\n");
            assert_eq!(remove(&diagnostics, language), diagnostics);
        }
    }
}
