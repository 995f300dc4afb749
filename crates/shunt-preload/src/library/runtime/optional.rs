//! Functions that a program may lack. Rust has no weak references, and `dlsym` takes the loader's lock.
#![allow(unsafe_code)]

macro_rules! optional {
    ($(#[$doc:meta])* $name:ident: $symbol:literal) => {
        core::arch::global_asm!(
            concat!(".weak ", $symbol),
            ".pushsection .data.rel.ro,\"aw\"",
            ".balign 8",
            concat!(".globl shunt_", $symbol),
            concat!(".hidden shunt_", $symbol),
            concat!("shunt_", $symbol, ": .quad ", $symbol),
            ".popsection",
        );

        $(#[$doc])*
        pub fn $name() -> Option<usize> {
            unsafe extern "C" {
                #[link_name = concat!("shunt_", $symbol)]
                static ADDRESS: usize;
            }
            // SAFETY: the loader wrote the word before any code ran.
            Some(unsafe { ADDRESS }).filter(|&address| address != 0)
        }
    };
}

optional!(libuv: "uv_loop_init");
optional!(
    /// By this name, sanitizers leave it alone. musl has none.
    glibc_clone: "__clone"
);
