//! Keeps a command from writing over what it reads, or twice to one file.

use smalti::{Diagnostic, Error, Result};
use smalti_diag::codes;
use smalti_tensor::file::FileId;
use std::collections::{HashMap, HashSet};
use std::path::Path;

/// Fails if one of `outputs` is one of `inputs` or another output, by whatever name. Their folders must
/// exist, or a path such as `new/..` leads nowhere yet.
pub fn check_distinct<'a>(
    inputs: impl IntoIterator<Item = &'a Path>,
    outputs: impl IntoIterator<Item = &'a Path>,
) -> Result<()> {
    // A terminal or a pipe loses nothing by being both read and written.
    let inputs = inputs.into_iter().filter(|input| input.is_file());
    let inputs: HashMap<_, _> = inputs.map(|input| (FileId::of(input), input)).collect();
    let mut taken = HashSet::new();
    for output in outputs {
        let id = FileId::of(output);
        if let Some(input) = inputs.get(&id) {
            return Err(would_replace(output, input));
        }
        if !taken.insert(id) {
            let message = format!("two outputs would be saved as `{}`", output.display());
            let error = Diagnostic::error(codes::BAD_ARGUMENTS, message);
            return Err(error.with_help("give each its own file").into());
        }
    }
    Ok(())
}

pub fn would_replace(output: &Path, input: &Path) -> Error {
    let (output, input) = (output.display(), input.display());
    let message = format!("writing `{output}` would replace the input `{input}`");
    Diagnostic::error(codes::BAD_ARGUMENTS, message)
        .with_help("write to another file or folder; smalti never changes a file that it reads")
        .into()
}
