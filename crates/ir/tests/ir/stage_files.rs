//! File tests of a back end's stages, for the crates that have them.
//!
//! `tests/stages/STAGE/NAME.smalti` starts with `// target: NAME`, and `NAME.out` has the kernel after
//! that stage. `SMALTI_BLESS=1` rewrites those files.

#[path = "files.rs"]
mod files;

use smalti_diag::{Result, Source};
use smalti_ir::passes::Stages;
use smalti_ir::{Verified, text};

fn without_notes(text: &str) -> Vec<&str> {
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect()
}

/// `compile` is given a target's name. Every stage must have a folder.
pub fn check(compile: impl Fn(&Verified, &str, &mut Stages) -> Result<()>) {
    // The kernel as it is written, and then after each stage.
    let texts = |source: &Source| -> Result<Vec<(&str, String)>> {
        let (kernel, whole) = (text::parse(source)?, source.text().unwrap());
        let target = whole.lines().next().unwrap().strip_prefix("// target: ").unwrap();
        let mut stages = Stages::recording();
        compile(&kernel, target, &mut stages)?;
        Ok([&[("", text::print(&kernel))], stages.texts()].concat())
    };
    let (_, any) = &files::sources("stages/simplify")[0];
    for (at, (stage, _)) in texts(any).unwrap().into_iter().enumerate().skip(1) {
        files::check(&format!("stages/{stage}"), |source| {
            let texts = texts(source)?;
            let (before, after) = (without_notes(&texts[at - 1].1), &texts[at].1);
            assert!(!after.lines().eq(before), "`{stage}` does nothing to {}", source.name());
            Ok(after.clone())
        });
    }
}
