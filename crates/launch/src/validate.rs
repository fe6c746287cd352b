//! The limits that hold on every supported GPU. Those of one GPU are checked where the kernel runs.

use crate::{Buffer, Launch, Param};
use smalti_diag::{Diagnostic, Error, Result, codes};
use smalti_tensor::byte_size;
use std::collections::HashSet;

const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_THREADS: u32 = 1024;
const MAX_CLUSTER_BLOCKS: u32 = 16;
const MAX_SHARED_BYTES: u32 = 227 << 10;
const MAX_PARAM_BYTES: usize = 32764;

/// The part of a launch that an error is about, so that a launch file can point at it.
pub(crate) enum Part {
    Key(&'static str),
    Param(usize),
}

impl Launch {
    /// Checks the launch against CUDA's limits, and each parameter against its buffer.
    pub fn validate(&self) -> Result<()> {
        self.validate_parts().map_err(|(_, error)| error)
    }

    pub(crate) fn validate_parts(&self) -> Result<(), (Part, Error)> {
        let checks = [
            ("entry", self.check_entry()),
            ("grid", check_sizes("grid", self.grid, MAX_GRID, None, "blocks")),
            ("block", check_sizes("block", self.block, MAX_BLOCK, Some(MAX_THREADS), "threads")),
            ("cluster", self.check_cluster()),
            ("dynamic_shared_bytes", self.check_shared()),
            ("buffers", self.check_buffers()),
            ("params", self.check_param_bytes()),
        ];
        for (key, result) in checks {
            result.map_err(|error| (Part::Key(key), error))?;
        }
        for index in 0..self.params.len() {
            self.check_param(index).map_err(|error| (Part::Param(index), error))?;
        }
        Ok(())
    }

    fn check_entry(&self) -> Result<()> {
        let is_name_part = |c: char| c.is_ascii_alphanumeric() || "_$%".contains(c);
        if self.entry.is_empty() || !self.entry.chars().all(is_name_part) {
            let message = format!("`{}` can't be a kernel's name", self.entry.escape_debug());
            return Err(invalid(message, "give the name that follows `.entry` in the PTX"));
        }
        Ok(())
    }

    fn check_cluster(&self) -> Result<()> {
        let Some(cluster) = self.cluster else { return Ok(()) };
        check_sizes(
            "cluster",
            cluster,
            [MAX_CLUSTER_BLOCKS; 3],
            Some(MAX_CLUSTER_BLOCKS),
            "blocks",
        )?;
        if self.grid.iter().zip(cluster).any(|(blocks, size)| !blocks.is_multiple_of(size)) {
            let message =
                format!("the grid {:?} isn't a whole number of {cluster:?} clusters", self.grid);
            return Err(invalid(message, "round the grid up; it counts blocks, not clusters"));
        }
        Ok(())
    }

    fn check_shared(&self) -> Result<()> {
        let bytes = self.dynamic_shared_bytes;
        if bytes > MAX_SHARED_BYTES {
            let message =
                format!("no supported GPU has {bytes} bytes of shared memory for a block");
            return Err(invalid(message, format!("ask for at most {MAX_SHARED_BYTES} bytes")));
        }
        Ok(())
    }

    fn check_buffers(&self) -> Result<()> {
        let mut names = HashSet::new();
        for buffer in &self.buffers {
            byte_size(buffer.dtype, &buffer.shape)?;
            if !names.insert(&buffer.name) {
                let message = format!("two buffers are called `{}`", buffer.name);
                return Err(invalid(message, "rename one of them"));
            }
        }
        Ok(())
    }

    fn check_param_bytes(&self) -> Result<()> {
        let bytes: usize = self.params.iter().map(Param::size).sum();
        if bytes > MAX_PARAM_BYTES {
            let message =
                format!("the parameters take {bytes} bytes, and the most is {MAX_PARAM_BYTES}");
            return Err(invalid(message, "pass the data in a buffer"));
        }
        Ok(())
    }

    fn check_param(&self, index: usize) -> Result<()> {
        let find = |id: usize| -> Result<&Buffer> {
            self.buffers.get(id).ok_or_else(|| {
                let message = format!("parameter {index} uses buffer {id}, which the launch lacks");
                invalid(message, "add the buffer to the launch")
            })
        };
        match &self.params[index] {
            Param::TensorMap(map) => map.validate(find(map.buffer)?),
            &Param::Buffer { buffer, offset } if offset > find(buffer)?.size() => {
                let buffer = find(buffer)?;
                let message =
                    format!("parameter {index} points {offset} bytes into `{}`", buffer.name);
                Err(invalid(message, format!("keep within the buffer's {} bytes", buffer.size())))
            }
            Param::Bytes(bytes) if bytes.is_empty() => {
                Err(invalid(format!("parameter {index} has no bytes"), "leave it out"))
            }
            _ => Ok(()),
        }
    }
}

fn check_sizes(
    what: &str,
    sizes: [u32; 3],
    max: [u32; 3],
    total: Option<u32>,
    unit: &str,
) -> Result<()> {
    for ((axis, size), max) in "xyz".chars().zip(sizes).zip(max) {
        if !(1..=max).contains(&size) {
            let message = format!("the {what} has {size} {unit} along {axis}");
            return Err(invalid(message, format!("use from 1 to {max}")));
        }
    }
    let product: u64 = sizes.into_iter().map(u64::from).product();
    match total {
        Some(total) if product > total.into() => {
            Err(invalid(format!("the {what} has {product} {unit}"), format!("use at most {total}")))
        }
        _ => Ok(()),
    }
}

fn invalid(message: String, help: impl Into<String>) -> Error {
    Diagnostic::error(codes::INVALID_LAUNCH, message).with_help(help).into()
}
