//! `aqlrt selftest`.

use crate::*;

/// The exit code, and the report.
fn selftest(machine: &str, options: &[&str], skip_kernels: bool) -> (Option<i32>, String) {
    let mut command = aqlrt(&["selftest"]);
    command.args(options).env("AQLRT_EMULATE", machine);
    let output =
        command.env("AQLRT_EMULATE_SKIP_KERNELS", u8::from(skip_kernels).to_string()).output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

fn outcome<'a>(report: &'a str, step: &str) -> Option<&'a str> {
    report
        .lines()
        .find_map(|line| Some(line.strip_prefix("GPU 0 ")?.strip_prefix(step)?.trim_start_matches(": ")))
}

#[test]
fn a_sound_gpu_passes_every_step() {
    let (code, report) = selftest("gfx1100,gfx942", &["--device", "0", "--faults"], false);
    assert!(code == Some(0) && report.ends_with("\nPASSED\n"), "{report}");
    assert!(report.contains("GPU 0 passed 17 of 17") && !report.contains("GPU 1 passed"), "{report}");
    for words in [
        "Linux ",
        "KFD interface 1.",
        "firmware  compute ",
        "software GPUs, not hardware",
        "GPU 1 (node 2): gfx942",
    ] {
        assert!(report.contains(words), "{report}");
    }
    assert!(
        aqlrt(&["info"]).text().contains("GPU-") && !report.contains("GPU-"),
        "a serial number is in {report}"
    );
}

#[test]
fn a_gpu_that_runs_no_kernels_fails_at_the_first_launch() {
    let (code, report) = selftest("gfx1032", &[], true);
    assert!(code == Some(1) && report.ends_with("FAILED: 1 step\n"), "{report}");
    assert!(report.contains("passed 4 of 5: open memory signals queue\n"), "{report}");
    assert!(outcome(&report, "launch").unwrap().starts_with("FAILED: the sum is wrong"), "{report}");
    assert!(report.split_once("driver calls of launch").unwrap().1.contains("CREATE_QUEUE"));
}

#[test]
fn no_step_with_a_kernel_passes_on_such_a_gpu_and_none_faults_unasked() {
    let (_, report) = selftest("gfx1032", &["--keep-going"], true);
    for step in
        ["hidden-arguments", "lds", "atomics", "scratch", "copies", "printf", "hostcall", "time-stamps"]
    {
        assert!(outcome(&report, step).unwrap().starts_with("FAILED"), "{step}: {report}");
    }
    assert!(!report.contains("trap") && !report.contains("page-fault"), "{report}");
}

#[test]
fn a_step_that_takes_too_long_is_ended() {
    let (code, report) = selftest("gfx1032", &["--timeout", "0"], false);
    assert_eq!((code, outcome(&report, "open")), (Some(1), Some("FAILED: no end after 0ns")));
}

#[test]
fn what_a_machine_cannot_do_is_skipped_and_an_unusable_one_fails() {
    let (code, report) = selftest("gfx1032:no-atomics", &["--step", "hostcall", "--step", "peers"], false);
    assert_eq!((code, report.matches("skipped: ").count()), (Some(0), 2), "{report}");

    let (code, report) = selftest("gfx1032:no-access", &[], false);
    assert!(
        code == Some(1) && report.contains("usermod") && report.ends_with("no GPU can be used\n"),
        "{report}"
    );
    aqlrt(&["selftest"]).env("AQLRT_EMULATE", "no-driver").fails_with(&["nothing to check", "modprobe"]);
}
