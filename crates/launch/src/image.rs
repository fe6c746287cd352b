//! Values as they lie in memory. Only a device knows its addresses and how it encodes a tensor map,
//! so those are left as references for it to fill in, as a linker does relocations.

use crate::{BufferId, Field, Launch, Param, TensorMap};
use smalti_diag::Result;
use std::ops::Range;

/// A part of a value that depends on where a buffer is.
#[derive(Clone, Copy, Debug)]
pub enum Reference<'a> {
    Pointer { buffer: BufferId, offset: u64 },
    TensorMap(&'a TensorMap),
}

impl Reference<'_> {
    /// The buffer that it leads to.
    pub fn buffer(self) -> BufferId {
        match self {
            Reference::Pointer { buffer, .. } => buffer,
            Reference::TensorMap(map) => map.buffer,
        }
    }
}

/// A value's bytes, and the references among them by offset.
pub struct Image<'a> {
    pub bytes: Vec<u8>,
    pub references: Vec<(usize, Reference<'a>)>,
}

impl Param {
    /// Lays out a value of a valid launch.
    pub fn image(&self) -> Image<'_> {
        let mut image = Image { bytes: vec![0; self.size()], references: Vec::new() };
        image.put(0, self);
        image
    }
}

impl<'a> Image<'a> {
    fn put(&mut self, at: usize, value: &'a Param) {
        let place = &mut self.bytes[at..][..value.size()];
        match value {
            &Param::Buffer { buffer, offset } => {
                self.references.push((at, Reference::Pointer { buffer, offset }))
            }
            Param::TensorMap(map) => self.references.push((at, Reference::TensorMap(map))),
            Param::I32(value) => place.copy_from_slice(&value.to_le_bytes()),
            Param::I64(value) => place.copy_from_slice(&value.to_le_bytes()),
            Param::F32(value) => place.copy_from_slice(&value.to_le_bytes()),
            Param::Null => place.fill(0),
            Param::Bytes(bytes) => place.copy_from_slice(bytes),
            Param::Struct(it) => {
                place.fill(0);
                place[..it.bytes.len()].copy_from_slice(&it.bytes);
                it.fields.iter().for_each(|field| self.put(at + field.at as usize, &field.value));
            }
        }
    }
}

/// The pointers and tensor maps that [`Launch::lay_fields`] has put in buffers.
#[must_use]
pub struct Overlay(Vec<Patch>);

struct Patch {
    buffer: BufferId,
    place: Range<usize>,
    laid: Vec<u8>,
    /// What stands for it in the results.
    portable: Vec<u8>,
}

impl Launch {
    /// Writes the [fields](Launch::buffer_fields) of a valid launch into its buffers' data.
    /// `resolve` gives the device's bytes for each reference. If that fails, nothing is written.
    pub fn lay_fields(
        &self,
        buffers: &mut [&mut [u8]],
        mut resolve: impl FnMut(Reference) -> Result<Vec<u8>>,
    ) -> Result<Overlay> {
        let (mut values, mut patches) = (Vec::new(), Vec::new());
        for (&buffer, fields) in &self.buffer_fields {
            for Field { at, value } in fields {
                let (at, mut image) = (*at as usize, value.image());
                for (offset, reference) in image.references {
                    let laid = resolve(reference)?;
                    image.bytes[offset..][..laid.len()].copy_from_slice(&laid);
                    let place = at + offset..at + offset + laid.len();
                    let portable = match reference {
                        Reference::Pointer { offset, .. } => offset.to_le_bytes().into(),
                        Reference::TensorMap(_) => vec![0; laid.len()],
                    };
                    patches.push(Patch { buffer, place, laid, portable });
                }
                values.push((buffer, at, image.bytes));
            }
        }
        for (buffer, at, bytes) in values {
            buffers[buffer][at..][..bytes.len()].copy_from_slice(&bytes);
        }
        Ok(Overlay(patches))
    }
}

impl Overlay {
    /// Leaves each pointer as its offset and each map as zeros, so that results are the same on every device.
    /// One that the kernel has changed is a result, and stays.
    pub fn lift(self, buffers: &mut [&mut [u8]]) {
        for Patch { buffer, place, laid, portable } in self.0 {
            let bytes = &mut buffers[buffer][place];
            if *bytes == *laid {
                bytes.copy_from_slice(&portable);
            }
        }
    }
}
