//! `aqlrt exec` with stand-ins for its libraries. `scripts/interop` runs real clients on the real ones.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

/// A folder of empty libraries, which the dynamic linker passes over. Its name would split a list.
fn libraries(names: &[&str]) -> TempDir {
    let folder = tempfile::Builder::new().prefix("a b:c").tempdir().unwrap();
    names.iter().for_each(|name| fs::write(folder.path().join(name), "").unwrap());
    folder
}

fn command(libraries: &TempDir, options: &[&str], script: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_aqlrt"));
    command.env("AQLRT_LIB_DIR", libraries.path()).env_remove("AQLRT_EMULATE");
    command.arg("exec").args(options).args(["--", "sh", "-c", script]);
    command
}

fn emulated(script: &str) -> Output {
    let options = ["--emulate", "gfx1100", "--hsa", "system"];
    command(&libraries(&["libaqlrt_preload.so"]), &options, script).output().unwrap()
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[test]
fn output_and_exit_status_are_the_programs() {
    let output = emulated("echo out; echo err >&2; exit 7");
    assert_eq!((text(&output.stdout), output.status.code()), ("out\n", Some(7)));
    assert!(text(&output.stderr).ends_with("err\n"));
    assert_eq!(emulated("kill -KILL $$").status.code(), Some(128 + 9));
}

#[test]
fn a_violation_fails_a_program_that_exits_with_zero() {
    let output = emulated(r#"echo "stray-doorbell" >> "$AQLRT_EXEC_SESSION/violations""#);
    assert_eq!(output.status.code(), Some(1));
    assert!(text(&output.stderr).contains("1 violation; the first: stray-doorbell"));
}

#[test]
fn the_finding_that_aborts_a_program_is_not_printed_again() {
    let finding = r#"{"kind": "out-of-bounds", "message": "the whole story", "count": 1, "sites": [{"kernel": "k",
        "action": "store", "file": "k.hip", "line": 7, "frames": [], "offset": 0, "instruction": "",
        "workgroup": [0, 0, 0], "work_item": [0, 0, 0]}]}"#;
    let libraries = libraries(&["libaqlrt_preload.so", "libhsa_runtime64.so"]);
    let stderr = |options: &[&str], end: &str| {
        let script = format!(r#"echo '{finding}' > "$AQLRT_EXEC_SESSION/findings/0"; ulimit -c 0; {end}"#);
        String::from_utf8(command(&libraries, options, &script).output().unwrap().stderr).unwrap()
    };
    let abort = "kill -ABRT $$";
    let brief = stderr(&["--emulate", "gfx1100"], abort);
    assert!(brief.ends_with("1 finding: out-of-bounds at k.hip:7\n") && !brief.contains("story"), "{brief}");
    // In these cases nothing else need have printed it.
    assert!(stderr(&["--emulate", "gfx1100"], "true").contains("the whole story"));
    assert!(stderr(&["--emulate", "gfx1100", "--hsa", "system"], abort).contains("the whole story"));
    assert!(stderr(&["--emulate", "gfx1100,check,keep-going"], abort).contains("the whole story"));
}

#[test]
fn the_session_is_removed_afterwards() {
    let output = emulated(r#"test -d "$AQLRT_EXEC_SESSION" && printf %s "$AQLRT_EXEC_SESSION""#);
    assert!(output.status.success());
    assert!(!Path::new(text(&output.stdout)).exists());
}

#[test]
fn our_hsa_library_is_preloaded_under_its_soname() {
    let libraries = libraries(&["libhsa_runtime64.so"]);
    let script = r#"basename "$LD_PRELOAD"; readlink "${LD_LIBRARY_PATH%%:*}/libhsa-runtime64.so""#;
    let output = command(&libraries, &[], script).env_remove("LD_PRELOAD").output().unwrap();
    let built = libraries.path().join("libhsa_runtime64.so");
    assert_eq!(text(&output.stdout), format!("libhsa-runtime64.so.1\n{}\n", built.display()));
}

#[test]
fn the_users_sanitizer_options_come_after_ours() {
    let libraries = libraries(&["libhsa_runtime64.so"]);
    let mut command = command(&libraries, &[], "echo $ASAN_OPTIONS");
    let output = command.env("ASAN_OPTIONS", "exitcode=9").output().unwrap();
    assert_eq!(text(&output.stdout), "verify_asan_link_order=0:exitcode=9\n");
}

#[test]
fn mistakes_name_their_cure_and_run_nothing() {
    let cases: [(&[&str], &str); 5] = [
        (&[], "--hsa system"),
        (&["--emulate", "gfx1100"], "cargo build -p aqlrt-preload"),
        (&["--emulate", "gfx803"], "the known targets are gfx900"),
        (&["--emulate", "gfx1100:tiny"], "small-bar"),
        (&["--record", "file"], "add --emulate"),
    ];
    for (options, cure) in cases {
        let output = command(&libraries(&[]), options, "echo ran").output().unwrap();
        assert_eq!((text(&output.stdout), output.status.code()), ("", Some(1)));
        assert!(text(&output.stderr).contains(cure), "{}", text(&output.stderr));
    }
}

#[test]
fn termination_is_passed_on() {
    let libraries = libraries(&[]);
    let mut command = command(&libraries, &["--hsa", "system"], "echo ready; exec sleep 600");
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(128 + 15));
}
