//! How `raises.txt` points at a line without its number, which any edit above it would change.
//! The test that writes that file uses this too.

/// The lines of a file, from 1, that name a code: as `SHAPE_MISMATCH` in Rust, and as
/// `"shape-mismatch"` in Python, where the line that opens the call counts.
pub fn mentions(file: &str, text: &str, slug: &str) -> Vec<usize> {
    if file.ends_with(".py") {
        let line_of = |(at, _)| text[..at].trim_end().lines().count();
        return text.match_indices(&format!("\"{slug}\"")).map(line_of).collect();
    }
    let name = slug.to_ascii_uppercase().replace('-', "_");
    let is_gap = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let has_name = |line: &str| line.contains(&name) && line.split(is_gap).any(|it| it == name);
    (1..).zip(text.lines()).filter(|(_, line)| has_name(line)).map(|(number, _)| number).collect()
}
