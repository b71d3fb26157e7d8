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
    let (code, report) = selftest("gfx1100,gfx942", &["--device", "0", "--faults", "--rounds", "8"], false);
    assert!(code == Some(0) && report.ends_with("\nPASSED\n"), "{report}");
    assert!(report.contains("GPU 0 passed 39 of 39") && !report.contains("GPU 1 passed"), "{report}");
    for words in [
        "Linux ",
        "KFD interface 1.",
        "firmware  compute ",
        "software GPUs, not hardware",
        "GPU 1 (node 2): gfx942",
        "32 of 32 blocks were recycled",
        "10 queues sharing 8 hardware slots all made progress",
    ] {
        assert!(report.contains(words), "{report}");
    }
    // These fail if one of the runtime's rings has outgrown its step.
    for step in ["aql-ring", "kernarg-ring", "signal-table"] {
        assert!(outcome(&report, step).unwrap().contains("wrapped around at launch"), "{step}: {report}");
    }
    assert!(
        aqlrt(&["info"]).text().contains("GPU-") && !report.contains("GPU-"),
        "a serial number is in {report}"
    );
}

#[test]
fn a_gpu_that_runs_no_kernels_still_has_all_else_checked() {
    let (code, report) = selftest("gfx1032", &[], true);
    assert!(code == Some(1) && report.ends_with("FAILED: 2 steps\n"), "{report}");
    let passed = "open memory registered-memory signals queue copy-engine barriers small-ring sdma-ring";
    assert!(report.contains(&format!("passed 9 of 37: {passed}\n")), "{report}");
    assert!(outcome(&report, "launch").unwrap().starts_with("FAILED: the sum is wrong"), "{report}");
    let not_run = outcome(&report, "not run, as launch failed").unwrap();
    assert!(
        not_run.starts_with("hidden-arguments partial-groups ") && not_run.ends_with(" busy-queues"),
        "{report}"
    );
    assert!(report.split_once("driver calls of launch").unwrap().1.contains("CREATE_QUEUE"));
    assert!(!report.contains("trap") && !report.contains("page-fault"), "{report}");
}

#[test]
fn no_step_with_a_kernel_passes_on_such_a_gpu() {
    let (_, report) = selftest("gfx1032,gfx1032", &["--keep-going", "--device=0", "--rounds=2"], true);
    assert!(report.contains("passed 9 of 37") && report.ends_with("FAILED: 28 steps\n"), "{report}");
    for words in [
        "caches-engine: FAILED: 4 of 6 hand-overs:\n",
        "from a kernel to a copy stream through pinned memory: in round 1, word 0 is 0x00000000, not 0x30001000",
        "caches-recycled: FAILED: copies by kernels, since caches-engine failed; 4 of 4 hand-overs:\n",
        "busy-queues: FAILED: of 10 busy queues sharing 8 hardware slots, these never started: [0, 1, ",
    ] {
        assert!(report.contains(words), "{words}: {report}");
    }
}

#[test]
fn a_step_that_takes_too_long_is_ended() {
    let (code, report) = selftest("gfx1032", &["--timeout", "0"], false);
    assert_eq!((code, outcome(&report, "open")), (Some(1), Some("FAILED: no end after 0ns")));
    assert!(
        report.contains("not run, as open failed: memory ") && report.ends_with("FAILED: 1 step\n"),
        "{report}"
    );
}

#[test]
fn a_copy_engine_that_is_not_used_is_not_said_to_pass() {
    let steps = ["--step=copy-engine", "--step=sdma-ring", "--step=caches-engine"];
    let (code, report) = selftest("gfx1032:sdma=0", &steps, false);
    assert_eq!(
        (code, report.matches("skipped: the GPU has no copy engine").count()),
        (Some(0), 3),
        "{report}"
    );
}

#[test]
fn peers_without_a_link_hand_over_through_the_host() {
    let options = ["--step=caches-peers", "--device=0", "--rounds=2"];
    let (code, report) = selftest("gfx1032:peer=none,gfx1032", &options, false);
    assert!(
        code == Some(0) && report.contains("leaving out 2 hand-overs because there is no peer link"),
        "{report}"
    );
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
