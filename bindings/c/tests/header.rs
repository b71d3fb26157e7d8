//! The checked-in header is what the sources generate. `scripts/interop c_binding` tests the API from C.

use std::fs;
use std::path::Path;

#[test]
fn the_header_is_up_to_date() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    // cbindgen declares only functions that are exported where they are defined.
    let marked = tempfile::tempdir().unwrap();
    for source in root.join("api/src").read_dir().unwrap().map(Result::unwrap) {
        let text = fs::read_to_string(source.path()).unwrap();
        let text = ["pub extern \"C\" fn aqlrt_", "pub unsafe extern \"C\" fn aqlrt_"]
            .iter()
            .fold(text, |text, start| text.replace(start, &format!("#[no_mangle] {start}")));
        fs::write(marked.path().join(source.file_name()), text).unwrap();
    }
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let bindings = cbindgen::Builder::new()
        .with_config(config)
        .with_src(marked.path().join("lib.rs"))
        .generate()
        .unwrap();
    let mut generated = Vec::new();
    bindings.write(&mut generated);

    let path = root.join("include/aqlrt.h");
    if std::env::var_os("AQLRT_WRITE_HEADER").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(fs::read(path).unwrap() == generated, "run: AQLRT_WRITE_HEADER=1 cargo test -p aqlrt-c");
}
