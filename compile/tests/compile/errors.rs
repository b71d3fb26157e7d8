//! Each failure has its kind, and users' text stays text.

use aqlrt_compile::Error;

use crate::*;

#[test]
fn a_refused_source_gives_its_diagnostics() {
    let error = Bench::new().compile(&Source::hip("FAIL")).unwrap_err();
    assert!(
        matches!(&error, Error::Source(text) if text.ends_with("source.hip:1: error: as asked")),
        "{error}"
    );
    assert_eq!(format!("{error:?}"), error.to_string());
}

#[test]
fn a_missing_or_old_tool_gives_the_command_that_installs_it() {
    let (old, middling, source) = (Bench::with_clang(14), Bench::with_clang(19), Source::hip("text"));
    for (outcome, words) in [
        (
            old.compiler().clang(old.path("none")).compile(&source, target("gfx1032")),
            "apt install clang-19 lld-19",
        ),
        (old.compile(&source), "is clang 14, which is too old"),
        (middling.compiler().compile(&source, target("gfx950")), "Install clang and lld 20 or later"),
        (old.compiler().clang("true").compile(&source, target("gfx1032")), "is not a working clang"),
    ] {
        assert!(matches!(&outcome, Err(Error::MissingTool(text)) if text.contains(words)), "{outcome:?}");
    }
    middling.compile(&source).unwrap();
}

#[test]
fn a_tool_that_dies_or_writes_no_code_is_not_blamed_on_the_source() {
    let bench = Bench::new();
    assert!(matches!(bench.compile(&Source::hip("CRASH")), Err(Error::ToolFailed(_))));
    bench.write("code", "");
    assert!(matches!(bench.compile(&Source::hip("text")), Err(Error::ToolFailed(_))));
}

#[test]
fn cancelling_kills_the_tool_and_what_it_started() {
    let bench = Bench::new();
    let child = || fs::read_to_string(bench.path("child")).ok().filter(|id| id.ends_with('\n'));
    let outcome =
        bench.compiler().compile_while(&Source::hip("HANG"), target("gfx1032"), || child().is_none());
    assert!(matches!(outcome, Err(Error::Cancelled)));
    // A process that has ended has no command line, whether or not it has been reaped.
    let command_line = format!("/proc/{}/cmdline", child().unwrap().trim());
    while fs::read(&command_line).is_ok_and(|words| !words.is_empty()) {
        std::thread::yield_now();
    }
}

#[test]
fn options_that_cannot_be_honoured_are_refused() {
    let (bench, source) = (Bench::new(), || Source::hip("text"));
    let names = ["", "1A", "A B", "A=1", "A\nB", "F(x)\n(y)"].map(|name| source().define(name, 1));
    let values = ["1\n#include <x>", "1\\", "1 /* 2", "\0"].map(|value| source().define("A", value));
    let others = [
        source().wave_size(16),
        source().flag("a\0b"),
        Source::file("notes.txt"),
        Source::file("/").language(aqlrt_compile::Language::C),
    ];
    for source in names.iter().chain(&values).chain(&others) {
        assert!(matches!(bench.compile(source), Err(Error::Invalid(_))), "{source:?}");
    }
    assert!(matches!(
        bench.compiler().compile(&source().wave_size(32), target("gfx942")),
        Err(Error::Invalid(_))
    ));
    assert!(matches!(bench.compile(&Source::file("absent.hip")), Err(Error::Io { .. })));
    bench.compile(&source().define("F(x, ...)", "\"/*\" x /* 1 */ // 2 /*")).unwrap();
}

#[test]
fn flags_and_folders_reach_the_tool_as_single_words() {
    let (bench, odd) = (Bench::new(), "a b;$(c)'\"");
    bench
        .compile(&Source::hip("text").flag(format!("-DX={odd}")).include(odd).include("-o").flag("-Wl,-s"))
        .unwrap();
    let words = bench.words();
    for word in [format!("-DX={odd}"), format!("-I./{odd}"), "-I./-o".into(), "--offload-arch=gfx1032".into()]
    {
        assert!(words.contains(&word), "{words:?} lacks {word}");
    }
    assert!(!words.contains(&"-Wl,-s".into()));
}
