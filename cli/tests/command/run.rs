//! `aqlrt run`.

use std::fs;

use crate::*;

/// `aqlrt run` on the bundle, with the rest of the line split at spaces.
fn run(line: &str) -> Command {
    let mut command = aqlrt(&["run", BUNDLE]);
    command.args(line.split(' '));
    command
}

/// A file as NumPy writes it.
fn npy(fields: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{:<117}\n", format!("{{{fields}}}")).as_bytes(), data].concat()
}

#[test]
fn results_are_printed_in_order() {
    for machine in ["gfx1032", "gfx942", "gfx1032:small-bar"] {
        let mut add = run("add --items 3 in:f32:1,2,3 inout:f32:0.5,-4,1e30 out:f32:4 u32:3");
        assert_eq!(add.env("AQLRT_EMULATE", machine).text(), "0.5 -4.0 1e30\n1.5 -2.0 1e30 0.0\n");
    }
}

#[test]
fn structs_halves_and_null_arrive() {
    let fields = run("unpack i8:-7/f64:2.5/i16:0x100 f16:0.25 bf16:-3 out:f64:6 null").text();
    assert_eq!(fields, "-7.0 2.5 256.0 0.25 -3.0 1.0\n");
}

#[test]
fn the_limits_of_every_type_come_back() {
    for (name, values) in [
        ("i8", "-128,127"),
        ("u16", "0,65535"),
        ("i64", "-9223372036854775808,1"),
        ("u64", "18446744073709551615,1"),
        ("f16", "65504.0,-inf,NaN"),
        ("bf16", "1.5,inf"),
        ("f64", "5e-324,0.1"),
    ] {
        assert_eq!(
            run(&format!("leave_alone inout:{name}:{values}")).text().trim(),
            values.replace(',', " ")
        );
    }
}

#[test]
fn the_grid_has_sensible_defaults() {
    for (options, sizes) in [
        ("", "1 1 1 1\n"),
        (" --group 8,2", "8 2 8 2\n"),
        (" --items 0", "0 0 0 0\n"),
        (" --items 1000,3", "1000 3 250 1\n"),
        (" --groups 3,2 --group 16,4", "48 8 16 4\n"),
    ] {
        assert_eq!(run(&format!("shape out:u32:4{options}")).text(), sizes);
    }
}

#[test]
fn arrays_are_read_from_and_saved_to_npy_files() {
    let folder = tempfile::tempdir().unwrap();
    let matrix = |values: [f32; 4]| {
        npy("'descr': '<f4', 'fortran_order': False, 'shape': (2, 2), ", bytemuck::bytes_of(&values))
    };
    fs::write(folder.path().join("a:1,2.npy"), matrix([1.0, 2.0, 3.0, 4.0])).unwrap();
    let mut add = run("add --items 4 in:a:1,2.npy in:f32:10,20,30,40 out:f32:2x2 u32:4 --save sum.npy");
    assert_eq!(add.current_dir(&folder).text(), "");
    let sum = npy(
        "'descr': '<f4', 'fortran_order': False, 'shape': (2,2,)",
        bytemuck::bytes_of(&[11f32, 22.0, 33.0, 44.0]),
    );
    assert_eq!(fs::read(folder.path().join("sum.npy")).unwrap(), sum);

    run("leave_alone inout:bf16:1.5,-2 --save wide.npy").current_dir(&folder).text();
    run("leave_alone inout:wide.npy --save wide.npy").current_dir(&folder).text();
    assert_eq!(run("leave_alone inout:wide.npy").current_dir(&folder).text(), "1.5 -2.0\n");
}

#[test]
fn an_array_is_the_same_in_any_order_and_from_any_file() {
    let folder = tempfile::tempdir().unwrap();
    // Element (i, j, k) is 100 i + 10 j + k, and in Fortran order i runs fastest.
    let values = [0i16, 100, 10, 110, 20, 120, 1, 101, 11, 111, 21, 121];
    let fields = "'descr': '>i2', 'fortran_order': True, 'shape': (2, 3, 1, 2), ";
    let file = npy(fields, values.map(i16::to_be_bytes).as_flattened());
    let wanted = "0 1 10 11 20 21 100 101 110 111 120 121\n";
    for name in ["X.NPY", "data", "f32:x"] {
        fs::write(folder.path().join(name), &file).unwrap();
        assert_eq!(run(&format!("leave_alone inout:{name}")).current_dir(&folder).text(), wanted);
    }
    let (reader, mut writer) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut writer, &file).unwrap();
    drop(writer);
    assert_eq!(run("leave_alone inout:/dev/stdin").stdin(reader).text(), wanted);
}

#[test]
fn values_take_the_types_that_the_file_declares() {
    let run = |line: &str| {
        let mut command =
            aqlrt(&["run", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kernels/declared.hsaco")]);
        command.args(line.split(' '));
        command
    };
    assert_eq!(run("unpack 7/2.5/1,2 -0.25 in:3,4 out:2").text(), "7.0 2.5 2.0 -0.25 4.0 0.0 0.0 0.0\n");
    for (line, words) in [
        ("unpack", "give it (Record record, _Float16 half, const int* in, float4* out)"),
        ("unpack 7/2.5 0 in:3,4 out:2", "too few fields"),
        ("unpack 7/2.5/1 0 in:3,4 out:2", "takes 2 values, got 1"),
        ("unpack 7/2.5/1,2/3 0 in:3,4 out:2", "more fields"),
        ("unpack 300/2.5/1,2 0 in:3,4 out:2", "fits in i8"),
        ("unpack 7/2.5/1,2 0 3 out:2", "takes a pointer"),
        ("unpack 7/2.5/1,2 0 in:f32:3,4 out:2", "const int*, got f32; give it as i32"),
        ("unpack 7/2.5/1,2 0 in:3,4 out:2 -DX", "-D, -I and --flag apply only to source files"),
    ] {
        run(line).fails_with(&[words]);
    }
}

#[test]
fn the_timeout_covers_constructors() {
    let kernels = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kernels/endless_constructor.hsaco");
    aqlrt(&["run", kernels, "unpack", "--timeout=0.1"]).fails_with(&["constructors", "after 100ms"]);
}

#[test]
fn source_needs_a_compiler_and_says_how_to_get_one() {
    aqlrt(&["run", SOURCE, "leave_alone", "null"])
        .env("AQLRT_CLANG", "/absent")
        .fails_with(&["apt install clang"]);
}

#[test]
fn an_npy_file_that_would_be_misread_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let array = |descr, order, shape| {
        npy(&format!("'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}"), &[0; 16])
    };
    for (file, words) in [
        (array("'<c8'", "False", "(2,)"), "its type is <c8"),
        (array("[('x', '<f4')]", "False", "(4,)"), "a struct"),
        (array("'<f4'", "False", "(5,)"), "needs 20 bytes and it has 16"),
        (array("'<f4'", "False", "(4294967296, 4294967296)"), "64 bits"),
        (b"\x93NUMPY\x01\x00\xff".to_vec(), "not a whole .npy file"),
    ] {
        fs::write(folder.path().join("x.npy"), file).unwrap();
        run("leave_alone in:x.npy").current_dir(&folder).fails_with(&["argument 0", words]);
    }
}

#[test]
fn wrong_arguments_are_refused_with_the_numbers() {
    for (line, words) in [
        ("ad", "did you mean \"add\""),
        ("add null", "add takes 4 arguments, got 1"),
        ("add null null null u64:0", "argument 3 is 4 bytes, got 8"),
        ("add null null u32:1 u32:0", "argument 2 is"),
        ("add null null null 3", "does not give this parameter's type"),
        ("add null null null int:3", "\"int\" is not a type"),
        ("add null null null u32:-1", "\"-1\" is not a number that fits in u32"),
        ("leave_alone in:f16:1e9", "fits in f16"),
        ("leave_alone a.npy", "in: or inout:"),
        ("leave_alone out:f32", "out:TYPE:N"),
        ("leave_alone out:f32:99999999999999", "out of GPU memory"),
        ("leave_alone out:u8:1 --save a.npy --save b.npy", "2 times for 1 result"),
        ("leave_alone out:u8:1 --save /", "cannot write /"),
        ("leave_alone null --items 1,2,3,4", "one to three numbers"),
        ("leave_alone null --groups 2", "add --group"),
        ("leave_alone null --group 2048", "allows 1024"),
        ("leave_alone null --lds 70000", "70000 bytes of LDS"),
        ("leave_alone null --device 3", "there is no GPU 3"),
    ] {
        run(line).fails_with(&[words]);
    }
    run("leave_alone null")
        .env("AQLRT_EMULATE", "gfx1100")
        .fails_with(&["no code for gfx1100", "gfx1032, gfx942"]);
}

#[test]
fn types_are_checked_where_the_metadata_names_them() {
    let add = |a: &str, b: &str| {
        let kernels = concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/selftest.bundle");
        aqlrt(&["run", kernels, "add", a, b, "out:u32:1"])
    };
    add("in:u32:1", "in:f32:2").fails_with(&["argument 1 is const uint*, got f32; give it as u32"]);
    add("in:i64:1", "in:u32:2").fails_with(&["argument 0 is const uint*, got i64"]);
    assert_eq!(add("in:u8:1,1,0,0", "in:i32:2").text(), "259\n");
}

#[test]
fn a_kernel_that_faults_or_never_ends_fails_the_command() {
    run("shape null").fails_with(&["out-of-bounds: the store of 16 bytes at 0x0", "of shape"]);
    run("shape null --no-check").fails_with(&[
        "page fault",
        "at shape+0x",
        "in work-item (0, 0, 0)",
        "in flight: shape",
    ]);
    run("wait_for_flag in:i32:0 --timeout 0.1")
        .fails_with(&["has not finished after 100ms", "wait_for_flag+0x"]);
}

#[test]
fn findings_fail_the_command_and_are_saved_as_json() {
    let (folder, kernels) = (tempfile::tempdir().unwrap(), "/../runtime/tests/kernels/mistakes.bundle");
    let (json, kernels) =
        (folder.path().join("findings.json"), env!("CARGO_MANIFEST_DIR").to_owned() + kernels);
    let add_up = |rest: &[&str]| {
        aqlrt(&[&["run", &kernels, "add_up", "--groups=64", "--group=1", "out:i32:1"], rest].concat())
    };
    let saved = || serde_json::from_slice::<serde_json::Value>(&std::fs::read(&json).unwrap()).unwrap();

    add_up(&["i32:1", "--json", json.to_str().unwrap()]).fails_with(&["mistakes.c:17: race", "1 finding"]);
    assert_eq!((&saved()[0]["kind"], &saved()[0]["sites"][1]["line"]), (&"race".into(), &17.into()));
    assert_eq!(add_up(&["i32:0", "--json", json.to_str().unwrap()]).text(), "64\n");
    assert_eq!(saved(), serde_json::json!([]));
    add_up(&["i32:1", "--exempt=add_up"]).text();
    add_up(&["i32:1", "--no-check"]).text();
}

#[test]
fn assembly_for_a_relative_runs_on_request() {
    let store = |rest: &[&str]| aqlrt(&[&["run", BARE, "store", "u8:0", "out:u32:1"], rest].concat());
    store(&["u32:77"]).fails_with(&["no code for gfx1032", "gfx1030"]);
    assert_eq!(store(&["u32:77", "--accept", "gfx1030"]).text(), "77\n");
    assert_eq!(store(&["u32:77"]).env("HSA_OVERRIDE_GFX_VERSION", "10.3.0").text(), "77\n");
    store(&["--accept", "gfx1030"]).fails_with(&["declares 24 bytes", "take 16"]);
}

#[test]
fn a_machine_without_a_gpu_gets_a_software_one_and_is_told() {
    let output = aqlrt(&["run", BARE, "store", "u8:0", "out:u32:1", "u32:5"])
        .env("AQLRT_EMULATE", "no-driver")
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"5\n");
    assert_eq!(output.stderr, b"aqlrt: this machine has no AMD GPU; running on a software gfx1030\n");
    run("leave_alone null").env("AQLRT_EMULATE", "gfx1032:no-access").fails_with(&["no permission"]);
}
