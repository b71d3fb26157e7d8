//! `aqlrt inspect`.

use std::io::Write;

use serde_json::json;

use crate::*;

#[test]
fn json_uses_the_metadata_keys() {
    let document = aqlrt(&["inspect", "--json", BUNDLE]).json();
    let images = document["images"].as_array().unwrap();
    assert_eq!(images.iter().map(|image| &image["target"]).collect::<Vec<_>>(), ["gfx1032", "gfx942"]);
    assert_eq!(images[0]["containers"], json!(["zstd", "offload bundle"]));
    let add = &images[1]["kernels"][0];
    assert_eq!([&add["name"], &add["symbol"]], ["add", "add.kd"]);
    assert_eq!([&add["kernarg_segment_size"], &add["wavefront_size"]], [288, 64]);
    assert_eq!(add["args"][3], json!({ "offset": 24, "size": 4, "value_kind": "by_value" }));
    assert_eq!(add["args"][4], json!({ "offset": 32, "size": 4, "value_kind": "hidden_block_count_x" }));
}

#[test]
fn the_map_accounts_for_every_byte() {
    let text = aqlrt(&["inspect", BUNDLE, "--target", "gfx942:xnack-", "--kernel", "add"]).text();
    assert_eq!((text.matches("image ").count(), text.matches("kernel ").count()), (1, 1));
    assert!(text.contains("28     4  (padding)\n          32   256  implicit block\n"), "{text}");

    let rows =
        text.split_once("offset  size\n").unwrap().1.lines().filter(|row| !row.ends_with("implicit block"));
    let end = rows.fold(0, |end, row| {
        let numbers: Vec<usize> = row.split_whitespace().take(2).map(|word| word.parse().unwrap()).collect();
        assert_eq!(numbers[0], end, "{row}");
        end + numbers[1]
    });
    assert_eq!(end, 288);
}

#[test]
fn an_odd_name_stays_text() {
    let name = "odd \"name\" \x1b[31m";
    let document = aqlrt(&["inspect", "--json", BUNDLE, "--kernel", name]).json();
    assert_eq!(document["images"][0]["kernels"][0]["name"], name);
    let text = aqlrt(&["inspect", BUNDLE]).text();
    assert!(text.contains(r#"kernel odd "name" \u{1b}[31m"#) && !text.contains('\x1b'));
}

#[test]
fn code_is_not_taken_for_source_by_its_name() {
    let (folder, expected) = (tempfile::tempdir().unwrap(), aqlrt(&["inspect", BUNDLE]).text());
    for name in ["kernels.hip", "kernels.s", "kernels.rs"] {
        std::fs::copy(BUNDLE, folder.path().join(name)).unwrap();
        assert_eq!(aqlrt(&["inspect", name]).current_dir(&folder).text(), expected);
    }
}

#[test]
fn a_pipe_can_be_the_file() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&std::fs::read(BARE).unwrap()).unwrap();
    drop(writer);
    assert!(aqlrt(&["inspect", "/dev/stdin"]).stdin(reader).text().contains("not described by the metadata"));
}

#[test]
fn what_cannot_be_shown_is_explained() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("empty"), "").unwrap();
    std::fs::write(folder.path().join("cut"), &std::fs::read(BARE).unwrap()[..1000]).unwrap();
    let cases: [(&[&str], &[&str]); 10] = [
        (&["absent"], &["cannot read absent", "No such file"]),
        (&["."], &["directory"]),
        (&["/dev/zero"], &["device"]),
        (&["empty"], &["empty: this is empty"]),
        (&["cut"], &["cut: truncated", "only 1000"]),
        (&[SOURCE], &["source code", "--target gfx1100"]),
        (&[BUNDLE, "-DN=1"], &["already compiled"]),
        (&[BUNDLE, "--kernel", "adf"], &["did you mean \"add\""]),
        (&[BUNDLE, "--target", "gfx1100"], &["no code for gfx1100", "gfx1032, gfx942"]),
        (&[BUNDLE, "--target", "gfx110"], &["not a target id"]),
    ];
    for (arguments, words) in cases {
        aqlrt(&["inspect"]).args(arguments).current_dir(&folder).fails_with(words);
    }
}
