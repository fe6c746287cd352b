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
pub use text::{read_bytes, read_text};
pub use write::{check_stdout, is_stdout, write_atomically, write_stdout};

use crate::{DType, Tensor};
use reader::Reader;
use smalti_diag::Result;
use std::path::Path;

impl Tensor {
    /// Reads a `.npy` file, or a `.safetensors` file that holds one array. The file's content
    /// tells which it is.
    pub fn load(path: impl AsRef<Path>) -> Result<Tensor> {
        load_array(path.as_ref(), None, None)
    }

    /// As [`load`](Self::load), but from a file with several arrays it takes the one called `name`.
    pub fn load_named(path: impl AsRef<Path>, name: &str) -> Result<Tensor> {
        load_array(path.as_ref(), Some(name), None)
    }

    /// Writes a `.safetensors` file if `path` ends so, and a `.npy` file otherwise. In the former,
    /// the array is named after the file. An existing file is replaced only by a complete new one.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        save_array(path.as_ref(), self)
    }
}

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

fn save_array(path: &Path, tensor: &Tensor) -> Result<()> {
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("safetensors")) {
        write::write_parts(path, &[&safetensors::header(path, tensor)?, tensor.bytes()])
    } else {
        write::write_parts(path, &[&npy::header(tensor), npy::data(tensor)?.bytes()])
    }
}
