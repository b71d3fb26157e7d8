// build: rust_print.bc any -c -emit-llvm -Xclang -mcode-object-version=none
//
// Takes the place of the weak function behind `println!` in `amdgpu-device-libs` 0.2. That one is a `printf("%.*s")`,
// for which clang looks for a NUL. A Rust string has none, so it reads on through the heap, and may fault at its end.

typedef unsigned long word;

word __ockl_printf_begin(word version);
word __ockl_printf_append_args(word message, unsigned count, word, word, word, word, word, word, word, unsigned is_last);
word __ockl_printf_append_string_n(word message, const char *text, word length, unsigned is_last);

void __amdgpu_util_print_stdout(const char *text, int length) {
    word message = __ockl_printf_append_string_n(__ockl_printf_begin(0), "%s", sizeof "%s", 0);
    message = __ockl_printf_append_string_n(message, text, length, 0);
    // The text's last word is padded with zeroes. This one ends a text that leaves no room for those.
    __ockl_printf_append_args(message, 1, 0, 0, 0, 0, 0, 0, 0, 1);
}
