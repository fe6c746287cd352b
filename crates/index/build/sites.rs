//! Gives each site that `raises.txt` lists its line and excerpt, from the source as it is now.

use crate::mentions::mentions;
use crate::{Result, watch};
use std::fmt::Write;
use std::fs;
use std::path::Path;

const LINES_BEFORE: usize = 12;
const LINES_AFTER: usize = 8;

pub fn write(code: &mut String, root: &Path) -> Result {
    watch(Path::new("raises.txt"));
    let listing = fs::read_to_string("raises.txt")?;
    let mut lines = listing.lines().peekable();
    writeln!(code, "pub static SITES: &[Site] = &[")?;
    while let Some(line) = lines.next() {
        // Comments are passed over. So are a merge's conflict markers, and sites that have gone,
        // because the test that rewrites the file has to build first.
        let [file, slug, nth] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
        let Ok(nth) = nth.parse::<usize>() else { continue };
        let templates: Vec<_> =
            std::iter::from_fn(|| lines.next_if(|line| line.starts_with("  \""))).collect();

        watch(&root.join(file));
        let text = fs::read_to_string(root.join(file)).unwrap_or_default();
        let Some(&line) = mentions(file, &text, slug).get(nth.wrapping_sub(1)) else {
            println!(
                "cargo::warning={file} doesn't raise {slug} where raises.txt says: \
                 run `SMALTI_BLESS=1 cargo test -p smalti-index`"
            );
            continue;
        };
        let (first_line, excerpt) = excerpt(&text, line);
        writeln!(
            code,
            "Site {{ slug: {slug:?}, file: {file:?}, line: {line}, first_line: {first_line}, \
             excerpt: {excerpt:?}, templates: &[{}] }},",
            templates.join(",")
        )?;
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
