//! `aqlrt bench`. Its figures are not judged, only that it gives them.

use crate::{Outcome, aqlrt};

const QUICK: [&str; 3] = ["bench", "--size=1", "--time=0"];

#[test]
fn it_measures_launches_and_copies_in_every_direction() {
    let report = aqlrt(&QUICK).arg("--json").json();
    assert_eq!((&report["target"], &report["emulated"]), (&"gfx1032".into(), &true.into()));
    let measurements = report["measurements"].as_array().unwrap();
    let count = |unit: &str| measurements.iter().filter(|measurement| measurement["unit"] == unit).count();
    assert_eq!(["µs", "launches/ms", "GB/s"].map(count), [1, 2, 5]);
    for measurement in measurements {
        let figures = [&measurement["quartiles"][0], &measurement["median"], &measurement["quartiles"][1]];
        assert!(figures.map(|figure| figure.as_f64().unwrap()).is_sorted(), "{measurement}");
    }
}

#[test]
fn it_says_that_a_software_gpu_is_no_card() {
    let text = aqlrt(&QUICK).env("AQLRT_EMULATE", "gfx1032,gfx90a").arg("--device=1").text();
    assert!(text.starts_with("gfx90a") && text.contains("nothing of a card"), "{text}");
}

#[test]
fn it_refuses_what_it_cannot_measure() {
    aqlrt(&["bench", "--size=0"]).fails_with(&["--size", "1..=4096"]);
    aqlrt(&QUICK).env("AQLRT_EMULATE", "no-gpu").fails_with(&["GPU"]);
}
