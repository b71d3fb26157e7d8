//! Each layer of the runtime imports only those below it, by their own paths.

use std::path::{Path, PathBuf};

/// From the bottom up.
const LAYERS: [&str; 7] = ["base", "driver", "wait", "hsa", "stream", "device", "system"];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

/// The paths that a file of a layer may not name. `depth` is how many modules lie between it and the crate's root.
fn forbidden_paths(text: &str, layer: usize, depth: usize) -> Vec<String> {
    let code = text
        .split("#[cfg(test)]\nmod ")
        .next()
        .unwrap()
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    let way_to_root = "super::".repeat(depth);
    let is_allowed = |path: &&str| LAYERS[..=layer].iter().any(|name| path.starts_with(&format!("{name}::")));
    let from_root =
        code.flat_map(|line| line.split("crate::").skip(1).chain(line.split(&way_to_root).skip(1)));
    from_root.filter(|path| !is_allowed(path)).map(String::from).collect()
}

#[test]
fn no_layer_imports_one_above_it_or_the_crates_root() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let folders = root.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    for folder in folders {
        let layer = LAYERS.iter().position(|name| folder.ends_with(name)).expect("every folder is a layer");
        for path in sources(&folder) {
            let depth =
                path.strip_prefix(&root).unwrap().iter().count() - usize::from(path.ends_with("mod.rs"));
            assert_eq!(
                forbidden_paths(&std::fs::read_to_string(&path).unwrap(), layer, depth),
                [""; 0],
                "{path:?}"
            );
        }
    }
}

#[test]
fn an_upward_import_is_found() {
    let text = "use crate::base::Result;\nuse crate::stream::Fence;\nuse crate::Error;\nuse super::super::hsa::Heap;";
    assert_eq!(forbidden_paths(text, 1, 2), ["stream::Fence;", "Error;", "hsa::Heap;"]);
}
