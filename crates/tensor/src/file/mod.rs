//! Reading and writing files, with messages that name the cause and the fix.

mod foreign;
mod literal;
mod npy;
mod reader;
mod safetensors;
mod text;
mod write;

pub use text::read_text;
pub use write::write_atomically;

use crate::{DType, Tensor};
use reader::Reader;
use smalti_diag::Result;
use std::path::Path;

/// Reads a `.npy` or `.safetensors` file. `name` chooses among several arrays. `raw_type` is the
/// type to assume where a `.npy` file gives only the elements' size.
pub fn load_array(path: &Path, name: Option<&str>, raw_type: Option<DType>) -> Result<Tensor> {
    let mut reader = Reader::open(path)?;
    let start = reader.peek(foreign::BYTES_NEEDED)?;
    if npy::recognises(&start) {
        npy::read(&mut reader, raw_type)
    } else if safetensors::recognises(&start) {
        safetensors::read(&mut reader, name)
    } else {
        Err(foreign::explain(path, &start).into())
    }
}

pub(crate) fn save_array(path: &Path, tensor: &Tensor) -> Result<()> {
    let header = match path.extension() {
        Some(extension) if extension.eq_ignore_ascii_case("safetensors") => {
            safetensors::header(&path.file_stem().unwrap_or_default().to_string_lossy(), tensor)
        }
        _ => npy::header(tensor),
    };
    write::write_parts(path, &[&header, tensor.bytes()])
}
