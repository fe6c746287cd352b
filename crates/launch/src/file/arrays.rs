//! Loads the arrays that a launch file names, within one limit on their total size.

use super::json::{Node, suggest};
use crate::{Buffer, BufferId};
use smalti_diag::{Diagnostic, Result, codes};
use smalti_tensor::{DType, Tensor, byte_size, file, parse_dtype};
use std::path::{Path, PathBuf};

/// The most that one launch file's buffers and expected arrays may take together.
const MAX_TOTAL_BYTES: u64 = 16 << 30;

/// Makes a launch file's arrays, and keeps them within the limit.
pub(super) struct Arrays<'a> {
    dir: &'a Path,
    total_bytes: u64,
}

impl<'a> Arrays<'a> {
    pub fn new(dir: &'a Path) -> Arrays<'a> {
        Arrays { dir, total_bytes: 0 }
    }

    pub fn zeros(&mut self, node: Node, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let size = byte_size(dtype, shape).map_err(|error| node.blame(&error))? as u64;
        self.check_room(node, size)?;
        self.total_bytes += size;
        Tensor::zeros(dtype, shape).map_err(|error| node.blame(&error))
    }

    /// The file that `node` names.
    pub fn path(&self, node: Node) -> Result<PathBuf> {
        // A launch file that was written on Windows works everywhere.
        Ok(self.dir.join(node.string()?.replace('\\', "/")))
    }

    /// Loads the array `name` from the file that `node` names.
    pub fn load(&mut self, node: Node, name: &str, raw_type: Option<DType>) -> Result<Tensor> {
        let path = self.path(node)?;
        if let Ok(metadata) = path.metadata() {
            // Opening a pipe could wait for ever.
            if !metadata.is_file() {
                let message = format!("`{}` isn't an ordinary file", path.display());
                return Err(node.error(message, "name a .npy or .safetensors file"));
            }
            // Only one array of a .safetensors file is read.
            if path.extension().is_none_or(|extension| extension != "safetensors") {
                self.check_room(node, metadata.len())?;
            }
        }
        let tensor =
            file::load_array(&path, Some(name), raw_type).map_err(|error| node.blame(&error))?;
        self.check_room(node, tensor.bytes().len() as u64)?;
        self.total_bytes += tensor.bytes().len() as u64;
        Ok(tensor)
    }

    fn check_room(&self, node: Node, size: u64) -> Result<()> {
        if size <= MAX_TOTAL_BYTES - self.total_bytes {
            return Ok(());
        }
        let limit = MAX_TOTAL_BYTES >> 30;
        let message =
            format!("this array of {size} bytes takes the launch over its limit of {limit} GiB");
        let error = Diagnostic::error(codes::FILE_TOO_LARGE, message).at(node.span());
        Err(error.with_help("use smaller arrays").into())
    }
}

pub(super) fn dtype(node: Node) -> Result<DType> {
    parse_dtype(&node.string()?).map_err(|error| node.blame(&error))
}

pub(super) fn shape(node: Node) -> Result<Vec<usize>> {
    node.list(|size| Ok(size.integer(0, usize::MAX as i128)? as usize))
}

pub(super) fn buffer_id(node: Node, buffers: &[Buffer]) -> Result<BufferId> {
    let name = node.string()?;
    buffers.iter().position(|buffer| buffer.name == name).ok_or_else(|| {
        let names: Vec<_> = buffers.iter().map(|buffer| buffer.name.as_str()).collect();
        node.error(format!("no buffer is called `{name}`"), suggest(&name, "buffers", &names))
    })
}
