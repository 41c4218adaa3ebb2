//! The build script. It has the linker put the functions that a controller runs side by side.
//!
//! The kernel maps a program in large pieces, so scattered functions would keep nearly all of it in memory.
//! `cargo bench -- layout` writes the list. A name that has gone from the program costs nothing.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/layout");
    let variable = |name| env::var(name).unwrap_or_default();
    // Some linkers that people choose instead of the toolchain's, such as mold, take no scripts.
    let has_own_linker = !variable("RUSTC_LINKER").is_empty() || variable("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if variable("PROFILE") != "release" || variable("CARGO_CFG_TARGET_OS") != "linux" || has_own_linker {
        return Ok(());
    }
    let groups = include_str!("functions.txt").split("\n\n").map(|group| {
        let sections: String = group.lines().map(|name| format!(".text.{name} .text.unlikely.{name}\n")).collect();
        format!("*({sections})\n")
    });
    let (script, groups) = (Path::new(&variable("OUT_DIR")).join("layout.ld"), groups.collect::<String>());
    fs::write(&script, format!("SECTIONS {{ .text : {{ {groups} *(.text .text.*) }} }} INSERT AFTER .init;"))?;
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    Ok(())
}
