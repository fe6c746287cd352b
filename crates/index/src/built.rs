//! What the build script found: `PAGES`, `MANUAL`, `SITES`, `COMMIT`, `TIME` and `ADDRESS`.

/// A line that raises a code.
#[derive(Debug)]
pub struct Site {
    /// The code's name.
    pub slug: &'static str,
    /// From the repository's root.
    pub file: &'static str,
    /// The line that names the code.
    pub line: usize,
    /// The number of the excerpt's first line.
    pub first_line: usize,
    /// The source around the line.
    pub excerpt: &'static str,
    /// Each message that it can give.
    pub templates: &'static [&'static str],
}

include!(concat!(env!("OUT_DIR"), "/built.rs"));
