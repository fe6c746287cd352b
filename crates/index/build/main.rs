//! Writes the pages, the manual, the raise sites and the commit into the crate, as `src/built.rs` declares them.

mod commit;
mod mentions;
#[path = "../src/repository.rs"]
#[allow(dead_code)]
mod repository;
mod sites;

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result {
    // `repository/` has a link to each folder that is read here, and in a published crate a copy.
    // A checkout on Windows may have no links, but then the folders themselves are at hand.
    let has_links = Path::new("repository/docs").is_dir();
    let root = Path::new(if has_links { "repository" } else { "../.." });

    let mut code = String::new();
    write_pages(&mut code, "PAGES", &root.join("crates/diag/pages"), "E")?;
    write_pages(&mut code, "MANUAL", &root.join("docs"), "")?;
    sites::write(&mut code, root)?;
    commit::write(&mut code)?;
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("built.rs"), code)?)
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

/// The Markdown files in `folder` whose names start with `prefix`.
fn write_pages(code: &mut String, table: &str, folder: &Path, prefix: &str) -> Result {
    watch(folder);
    let mut pages = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if let Some(stem) = name.strip_suffix(".md").filter(|stem| stem.starts_with(prefix)) {
            pages
                .push((stem.to_owned(), fs::read_to_string(folder.join(&name))?.replace('\r', "")));
        }
    }
    pages.sort();
    Ok(writeln!(code, "pub static {table}: &[(&str, &str)] = &{pages:?};")?)
}
