//! Lays out a launch's parameters, and lists the arrays in global memory.

use super::Setup;
use crate::program::{Roots, root};
use crate::{limits, tensor_map};
use rustc_hash::FxHashSet;
use smalti_diag::{Result, codes};
use smalti_launch::{Image, Param, Reference, TensorMap};
use std::ops::Range;

/// What the driver gives a cooperative launch: a word that no kernel reads, and the grid's barrier.
const GRID_WORKSPACE: [u8; 8] = [0; 8];

/// An array in global memory: a module's variable, the grid's workspace or a launch's buffer.
pub struct Array {
    pub name: String,
    pub size: u64,
    pub element_bits: u64,
    pub shape: Vec<usize>,
    pub is_read: bool,
    pub is_written: bool,
    /// Whether accesses to it can race, and so are recorded.
    pub is_tracked: bool,
    /// Whether reading it before a write may give an undefined value.
    pub starts_empty: bool,
    /// The bytes that do, in rising order.
    pub empty_parts: Vec<Range<u64>>,
    /// Its first bytes, which the launch sets to zero.
    pub cleared_bytes: u64,
}

impl Array {
    pub fn starts_empty_in(&self, bytes: Range<u64>) -> bool {
        let next = self.empty_parts.partition_point(|part| part.end <= bytes.start);
        self.empty_parts.get(next).is_some_and(|part| part.start < bytes.end)
    }
}

impl Setup<'_> {
    /// The names and first contents of the arrays that come before the launch's buffers.
    pub fn own_arrays(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let variables = self.module.globals.variables.iter();
        let workspace = ("grid workspace", &GRID_WORKSPACE[..]);
        let variables = variables.map(|(name, bytes)| (name.as_str(), bytes.as_slice()));
        variables.chain(self.program.reads_grid_workspace.then_some(workspace))
    }

    pub fn first_buffer(&self) -> usize {
        self.module.globals.variables.len() + usize::from(self.program.reads_grid_workspace)
    }

    /// The bytes of a pointer or a tensor map.
    pub fn resolve(&self, reference: Reference) -> Vec<u8> {
        let start = self.array_start(self.first_buffer() + reference.buffer());
        match reference {
            Reference::Pointer { offset, .. } => (start + offset).to_le_bytes().into(),
            Reference::TensorMap(map) => tensor_map::encode(map, start).into(),
        }
    }

    pub(super) fn fill_params(&mut self) -> Result<()> {
        let (wanted, given) = (&self.program.params, &self.launch.params);
        for (index, (region, param)) in wanted.iter().zip(given).enumerate() {
            let what = match param {
                Param::Buffer { .. } => "a buffer's address",
                Param::I32(_) => "an i32",
                Param::I64(_) => "an i64",
                Param::F32(_) => "an f32",
                Param::Null => "a null pointer",
                Param::TensorMap(_) => "a tensor map",
                Param::Bytes(_) => "a value",
                Param::Struct(_) => "a structure",
            };
            let Image { mut bytes, references } = param.image();
            for (at, reference) in references {
                let resolved = self.resolve(reference);
                bytes[at..][..resolved.len()].copy_from_slice(&resolved);
            }
            let (name, size) = (&region.name, region.size);
            if bytes.len() != size as usize {
                let message = format!(
                    "parameter {index}, `{name}`, takes {size} bytes, and the launch gives {what} of {}",
                    bytes.len()
                );
                return self.refuse(
                    codes::PARAMETER_MISMATCH,
                    message,
                    "give one value of the right size for each `.param`, in order",
                );
            }
            if param.align() == TensorMap::ALIGN && region.align < 64 {
                let message = format!(
                    "parameter {index}, `{name}`, takes a tensor map and isn't aligned to 64 bytes"
                );
                return self.refuse(codes::PARAMETER_MISMATCH, message, "declare it `.align 64`");
            }
            self.params.resize(region.start as usize, 0);
            self.params.extend(bytes);
        }
        if wanted.len() == given.len() {
            return Ok(());
        }
        let counts = format!(
            "the kernel has {} parameters, and the launch gives {}",
            wanted.len(),
            given.len()
        );
        let message = match wanted.get(given.len()) {
            Some(missing) => {
                format!("{counts}: nothing for parameter {}, `{}`", given.len(), missing.name)
            }
            None => format!("{counts}: parameter {} is the first too many", wanted.len()),
        };
        self.refuse(
            codes::PARAMETER_MISMATCH,
            message,
            "give one value for each `.param`; Triton's kernels end with two null pointers",
        )
    }

    /// None for a buffer whose unwritten bytes are of no interest.
    fn empty_parts(&self, buffer: usize, size: u64) -> Option<Vec<Range<u64>>> {
        let undefined = self.undefined?;
        if undefined.empty_buffers.contains(&buffer) {
            let cleared = self.launch.cleared_bytes.get(&buffer).copied().unwrap_or(0);
            return Some(std::iter::once(cleared..size).collect());
        }
        let parts = undefined.empty_parts.get(&buffer)?.iter();
        Some(parts.map(|it| it.start..it.end.min(size)).filter(|it| !it.is_empty()).collect())
    }

    pub(super) fn list_arrays(&mut self) -> Result<()> {
        let (params, first_buffer) = (&self.launch.params, self.first_buffer());
        let mut roots: Vec<Roots> =
            (0..first_buffer).map(|index| root(params.len() + index)).collect();
        roots.resize(first_buffer + self.launch.buffers.len(), 0);
        let targets = |value: &Param| {
            let references = value.image().references.into_iter();
            references.map(|(_, it)| first_buffer + it.buffer()).collect::<Vec<_>>()
        };
        for (index, param) in params.iter().enumerate() {
            targets(param).into_iter().for_each(|array| roots[array] |= root(index));
        }
        let tabled = self.views.iter().filter(|it| it.view.param.is_none()).map(|it| it.array);
        // The analysis doesn't know what buffers hold at the start. So any access may reach an array
        // that one points to, and a tensor map may be copied to any array and read there.
        let fields = self.launch.buffer_fields.values().flatten();
        let indirect: FxHashSet<usize> =
            fields.flat_map(|field| targets(&field.value)).chain(tabled).collect();
        let variables =
            self.own_arrays().map(|(name, bytes)| (name, bytes.len() as u64, 8, vec![bytes.len()]));
        let buffers =
            self.launch.buffers.iter().map(|it| {
                (it.name.as_str(), it.size(), u64::from(it.dtype.bits()), it.shape.clone())
            });
        let (uses, mut arrays) = (self.program.uses, Vec::new());
        for ((name, size, element_bits, shape), roots) in variables.chain(buffers).zip(roots) {
            if size > limits::BUFFER_BYTES {
                let message = format!("`{name}` has more than {} GiB", limits::BUFFER_BYTES >> 30);
                return self.refuse(codes::SIMULATOR_LIMIT, message, "simulate a smaller problem");
            }
            let reaches = |used: Roots| used & roots != 0 || indirect.contains(&arrays.len());
            let is_read = reaches(uses.read) || !indirect.is_empty();
            let is_written = reaches(uses.written);
            let buffer = arrays.len().checked_sub(first_buffer);
            let empty_parts = buffer.and_then(|buffer| self.empty_parts(buffer, size));
            let starts_empty = empty_parts.is_some();
            let is_tracked =
                starts_empty || self.options.checks && is_written && reaches(uses.weakly);
            arrays.push(Array {
                name: name.into(),
                size,
                element_bits,
                shape,
                is_read,
                is_written,
                is_tracked,
                starts_empty,
                empty_parts: empty_parts.unwrap_or_default(),
                cleared_bytes: *buffer
                    .and_then(|it| self.launch.cleared_bytes.get(&it))
                    .unwrap_or(&0),
            });
        }
        self.arrays = arrays;
        Ok(())
    }
}
