//! Writes the pages, the manual, the raise sites and the commit into the crate, as `src/built.rs` declares them.

mod commit;
#[path = "../src/repository.rs"]
#[allow(dead_code)]
mod repository;

use smalti_raises::{Raise, read_folder, scan, source_folders};
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

const LINES_BEFORE: usize = 12;
const LINES_AFTER: usize = 8;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result {
    let (root, mut code) = (Path::new("../.."), String::new());
    write_pages(&mut code, "PAGES", &root.join("crates/diag/pages"), "E")?;
    write_pages(&mut code, "MANUAL", &root.join("docs"), "")?;
    write_sites(&mut code, root)?;
    let commit::Commit { hash, time, address } = commit::find(root);
    writeln!(code, "pub const COMMIT: Option<&str> = {hash:?};")?;
    writeln!(code, "pub const TIME: &str = {time:?};")?;
    writeln!(code, "pub const ADDRESS: Option<&str> = {address:?};")?;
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

fn write_sites(code: &mut String, root: &Path) -> Result {
    // Files are watched one by one, since Python's folders also hold what is built. A new file
    // comes with an edit of an old one, and a new crate changes the lock file.
    watch(&root.join("Cargo.lock"));
    writeln!(code, "pub static SITES: &[Site] = &[")?;
    for folder in source_folders(root)? {
        let files = read_folder(root, &folder)?;
        files.iter().for_each(|(name, _)| watch(&root.join(name)));
        let same_site =
            |a: &Raise, b: &Raise| (&a.slug, &a.file, a.line) == (&b.slug, &b.file, b.line);
        for raises in scan(&files).chunk_by(same_site) {
            let Raise { slug, file, line, .. } = &raises[0];
            let (_, text) = files.iter().find(|(name, _)| name == file).expect("a scanned file");
            let (first_line, excerpt) = excerpt(text, *line);
            let templates: Vec<_> = raises.iter().map(|raise| &raise.template).collect();
            writeln!(
                code,
                "Site {{ slug: {slug:?}, file: {file:?}, line: {line}, first_line: {first_line}, \
                 excerpt: {excerpt:?}, templates: &{templates:?} }},"
            )?;
        }
    }
    Ok(writeln!(code, "];")?)
}

/// The lines around `line`, with no blank ones at either end, and the number of the first.
fn excerpt(text: &str, line: usize) -> (usize, String) {
    let lines = (1..).zip(text.lines()).take(line + LINES_AFTER);
    let lines = lines.skip_while(|(number, text)| number + LINES_BEFORE < line || text.is_empty());
    let (numbers, lines): (Vec<usize>, Vec<_>) = lines.unzip();
    (numbers[0], lines.join("\n").trim_end().to_owned())
}
