//! The cache gives the right code or none.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::*;

fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn entries(bench: &Bench) -> Vec<PathBuf> {
    let descend = |folders: Vec<PathBuf>| folders.iter().flat_map(|folder| children(folder)).collect();
    descend(descend(children(&bench.path("cache"))))
}

#[test]
fn a_hit_gives_the_same_code_and_warnings_without_compiling() {
    let (bench, source) = (Bench::new(), Source::hip("WARN"));
    let first = bench.compile(&source).unwrap();
    let words = bench.words();
    let second = bench.compile(&source).unwrap();
    assert_eq!((first.is_cached(), second.is_cached(), bench.words()), (false, true, words));
    assert_eq!((&first[..], second.warnings()), (&second[..], "warning: as asked\n"));
}

#[test]
fn whatever_can_change_the_code_misses() {
    let (bench, source) = (Bench::new(), || Source::hip("text"));
    bench.write("library.bc", "1");
    let with_library = || source().flag(format!("-Wl,{}", bench.path("library.bc").display()));
    let sources = [
        source(),
        Source::hip("text "),
        source().named("other.hip"),
        source().define("A", "BC"),
        source().define("AB", "C"),
        source().flag("-ffast-math"),
        source().flag("-Wl,-s"),
        source().include("folder"),
        source().debug_info(false),
        source().wave_size(64),
        with_library(),
    ];
    for is_cached in [false, true] {
        for source in &sources {
            assert_eq!(bench.compile(source).unwrap().is_cached(), is_cached, "{source:?}");
        }
        for id in ["gfx90a", "gfx90a:xnack+", "gfx90a:sramecc-:xnack+"] {
            assert_eq!(
                bench.compiler().compile(&source(), target(id)).unwrap().is_cached(),
                is_cached,
                "{id}"
            );
        }
    }
    bench.write("library.bc", "2");
    assert!(!bench.compile(&with_library()).unwrap().is_cached());
    let newer = Bench::with_clang(23);
    assert!(
        !bench
            .compiler()
            .clang(newer.path("clang"))
            .compile(&source(), target("gfx1032"))
            .unwrap()
            .is_cached()
    );
}

#[test]
fn a_header_counts_however_it_is_included() {
    let bench = Bench::new();
    for text in [
        "#include \"header.h\"",
        "#inc\\\nlude \"header.h\"",
        "#include <hip/hip_runtime.h> /* */\n%:include X",
    ] {
        for header in ["first", "other"] {
            bench.write("header.h", header);
            let code = bench.compile(&Source::hip(text)).unwrap();
            assert!(
                code.ends_with(header.as_bytes()) && code.inputs().contains(&bench.path("header.h")),
                "{text}"
            );
            assert!(bench.compile(&Source::hip(text)).unwrap().is_cached());
        }
    }
}

#[test]
fn code_whose_header_changed_meanwhile_is_not_kept() {
    let (bench, source) = (Bench::new(), Source::hip("#include <header.h>\nEDIT"));
    bench.compile(&source).unwrap();
    bench.write("header.h", "");
    assert!(!bench.compile(&source).unwrap().is_cached());
}

#[test]
fn a_damaged_or_misplaced_entry_is_replaced() {
    let (bench, source) = (Bench::new(), Source::hip("text"));
    let code = bench.compile(&source).unwrap();
    let entry = entries(&bench).remove(0);
    bench.compile(&Source::hip("other")).unwrap();
    let other = entries(&bench).into_iter().find(|path| *path != entry).unwrap();
    let whole = fs::read(&entry).unwrap();
    let flipped = |index: usize| [&whole[..index], &[!whole[index]], &whole[index + 1..]].concat();
    let cut = [0, 31, 40, whole.len() - 1].map(|length| whole[..length].to_vec());
    for damaged in cut.into_iter().chain([0, 39, whole.len() - 1].map(flipped)).chain(fs::read(other)) {
        fs::write(&entry, damaged).unwrap();
        let again = bench.compile(&source).unwrap();
        assert!(!again.is_cached() && again[..] == code[..]);
        assert_eq!(fs::read(&entry).unwrap(), whole);
    }
}

#[test]
fn threads_that_write_and_evict_the_same_entries_all_get_their_own_code() {
    let (bench, size) = (Bench::new(), 16 * (KERNELS.len() as u64 + 1000));
    let compiler = bench.compiler().cache_size(size);
    let compile_many = || {
        for text in (0..24).map(|number| format!("text {number}.")) {
            let code = compiler.compile(&Source::hip(&text), target("gfx1032")).unwrap();
            assert!(code.starts_with(KERNELS) && code.ends_with(text.as_bytes()));
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(compile_many)));
    let total: u64 = entries(&bench).iter().map(|entry| entry.metadata().unwrap().len()).sum();
    assert!(0 < total && total <= size, "{total} bytes");
}

#[test]
fn a_cache_is_private_or_else_unused() {
    let (bench, source) = (Bench::new(), Source::hip("text"));
    bench.compile(&source).unwrap();
    let folder = children(&bench.path("cache")).remove(0);
    for path in [&folder, &entries(&bench)[0]] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    assert!(!bench.compile(&source).unwrap().is_cached());
}

#[test]
fn compiling_needs_no_cache() {
    let bench = Bench::new();
    for compiler in
        [bench.compiler().cache_folder(bench.path("code/in a file")), bench.compiler().cache_size(0)]
    {
        for _ in 0..2 {
            assert!(!compiler.compile(&Source::hip("text"), target("gfx1032")).unwrap().is_cached());
        }
    }
    assert!(!bench.path("cache").exists());
}
