//! Reading and writing files, with messages that name the cause and the fix.

mod foreign;
mod identity;
mod literal;
mod npy;
mod reader;
mod safetensors;
mod text;
mod write;

pub use identity::FileId;
pub use text::read_text;
pub use write::{check_stdout, is_stdout, write_atomically, write_stdout};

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
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("safetensors")) {
        write::write_parts(path, &[&safetensors::header(path, tensor)?, tensor.bytes()])
    } else {
        write::write_parts(path, &[&npy::header(tensor), npy::data(tensor)?.bytes()])
    }
}
