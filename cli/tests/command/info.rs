//! `aqlrt info`.

use std::fs;

use aqlrt_emulator::Machine;
use serde_json::{Value, json};

use crate::*;

fn gpus(machine: &str) -> Value {
    aqlrt(&["info", "--json"]).env("AQLRT_EMULATE", machine).json()["gpus"].take()
}

#[track_caller]
fn assert_unusable(gpu: &Value, words: &str) {
    assert!(gpu["usable"] == false && gpu["index"].is_null(), "{gpu}");
    assert!(gpu["problem"].as_str().unwrap().contains(words), "{gpu}");
}

#[test]
fn gpus_come_with_memory_and_links() {
    let machine = "gfx1100,gfx1032:small-bar:vram=512M:no-atomics";
    let gpus = gpus(machine);
    assert_eq!([&gpus[0]["target"], &gpus[1]["target"]], ["gfx1100", "gfx1032"]);
    assert_eq!([&gpus[1]["index"], &gpus[1]["memory_size"], &gpus[1]["wave_size"]], [1, 512 << 20, 32]);
    assert_eq!(
        [&gpus[0]["large_bar"], &gpus[1]["large_bar"], &gpus[1]["links"][0]["atomics"]],
        [true, false, false]
    );

    let text = aqlrt(&["info"]).env("AQLRT_EMULATE", machine).text();
    for words in [
        "software machine",
        "GPU 1 (node 2): gfx1032",
        "0.5 GiB (536870912 bytes), small BAR",
        "to node 0: PCIe",
        "no atomics",
    ] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn an_unusable_gpu_has_its_cure_and_does_not_stop_the_others() {
    let listed = gpus("gfx1100:denied,gfx942,gfx1032:no-access");
    assert_unusable(&listed[0], "--device /dev/kfd");
    assert_eq!([&listed[1]["index"], &listed[1]["usable"]], [&json!(0), &json!(true)]);
    assert_unusable(&listed[2], "usermod -aG");

    let hidden = aqlrt(&["info", "--json"]).env("ROCR_VISIBLE_DEVICES", "").json();
    assert_unusable(&hidden["gpus"][0], "ROCR_VISIBLE_DEVICES");
    let old = aqlrt(&["info", "--json", "--open"]).env("AQLRT_EMULATE", "gfx1032,driver=1.3").json();
    assert_unusable(&old["gpus"][0], "Linux 5.15");
}

#[test]
fn a_machine_without_a_gpu_says_why() {
    for (machine, words) in [("no-driver", "modprobe amdgpu"), ("no-gpu", "dmesg")] {
        assert_eq!(gpus(machine), json!([]));
        assert!(aqlrt(&["info"]).env("AQLRT_EMULATE", machine).text().contains(words));
    }
    aqlrt(&["info"]).env("AQLRT_EMULATE", "gfx1").fails_with(&["AQLRT_EMULATE"]);
}

#[test]
fn a_copy_is_decoded_as_far_as_it_goes() {
    let folder = tempfile::tempdir().unwrap();
    Machine::new("gfx942,gfx1100,gfx1100,gfx1032").unwrap().write_topology(folder.path()).unwrap();
    let node = |path: &str| folder.path().join("nodes").join(path);
    let edit = |path: &str, from: &str, to: &str| {
        fs::write(node(path), fs::read_to_string(node(path)).unwrap().replace(from, to)).unwrap();
    };
    fs::remove_dir_all(node("1/mem_banks")).unwrap();
    fs::remove_file(node("1/gpu_id")).unwrap();
    edit("2/properties", "gfx_target_version 110000", "gfx_target_version 80003");
    edit("3/properties", "simd_per_cu 2", "simd_per_cu 0");
    edit("4/properties", "gfx_target_version", "unknown");

    let gpus = aqlrt(&["info", "--json", "--topology"]).arg(folder.path()).json()["gpus"].take();
    assert_eq!([&gpus[0]["target"], &gpus[0]["memory_size"]], [&json!("gfx942"), &Value::Null]);
    assert_eq!(gpus[0]["missing"], json!(["gpu_id", "mem_banks (1 of 1)"]));
    assert_unusable(&gpus[1], "gfx803 is not supported");
    assert_unusable(&gpus[2], "simd_per_cu");
    assert_unusable(&gpus[3], "Linux 5.15");
    aqlrt(&["info", "--topology"]).arg(node("1")).fails_with(&["no `nodes` folder"]);
}
