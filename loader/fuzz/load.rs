//! Gives the loader arbitrary files.

#![no_main]

mod exercise;

libfuzzer_sys::fuzz_target!(|file: &[u8]| exercise::exercise(file));
