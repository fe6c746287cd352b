//! Finds the pointers and tensor maps in parameters and in memory. The simulator has addresses of
//! its own, so each becomes a buffer and an offset.

use crate::context::Context;
use crate::status::*;
use smalti_launch::{Buffer, Field, Launch, Param, Struct};
use smalti_tensor::DType;

impl Context {
    /// `allocations` gains the address of each buffer that the parameter leads to.
    pub fn param(&self, bytes: &[u8], allocations: &mut Vec<u64>) -> Outcome<Param> {
        let mut fields: Vec<_> = self.references(bytes, allocations).collect::<Outcome<_>>()?;
        Ok(match &fields[..] {
            [] => Param::Bytes(bytes.to_vec()),
            [whole] if whole.value.size() == bytes.len() => fields.remove(0).value,
            _ => Param::Struct(Struct { size: bytes.len(), bytes: bytes.to_vec(), fields }),
        })
    }

    /// Gives `launch` a buffer for each of `allocations`, and for all that those lead to now.
    pub fn add_buffers(&self, launch: &mut Launch, allocations: &mut Vec<u64>) {
        while let Some(&address) = allocations.get(launch.buffers.len()) {
            let bytes = self.allocations.0.get(&address).map_or(&[][..], Vec::as_slice);
            // Memory may hold a stale map. That is a fault only if the kernel uses it.
            let fields: Vec<_> = self.references(bytes, allocations).flatten().collect();
            if !fields.is_empty() {
                launch.buffer_fields.insert(launch.buffers.len(), fields);
            }
            let (name, shape) = (format!("{address:#x}"), vec![bytes.len()]);
            launch.buffers.push(Buffer { name, dtype: DType::U8, shape });
        }
    }

    fn references(
        &self,
        bytes: &[u8],
        allocations: &mut Vec<u64>,
    ) -> impl Iterator<Item = Outcome<Field>> {
        let mut next = 0;
        std::iter::from_fn(move || {
            while next < bytes.len() {
                let at = next;
                next += 8;
                match self.reference(&bytes[at..], at, allocations) {
                    Ok(None) => {}
                    Ok(Some(value)) => {
                        next = at + value.size();
                        return Some(Ok(Field { at: at as u64, value }));
                    }
                    Err(failure) => return Some(Err(failure)),
                }
            }
            None
        })
    }

    /// The pointer or tensor map that `rest` starts with, `at` bytes into its value or buffer.
    fn reference(
        &self,
        rest: &[u8],
        at: usize,
        allocations: &mut Vec<u64>,
    ) -> Outcome<Option<Param>> {
        let mut buffer_of = |allocation| {
            allocations.iter().position(|&known| known == allocation).unwrap_or_else(|| {
                allocations.push(allocation);
                allocations.len() - 1
            })
        };
        if let Some((view, allocation, offset)) = self.decode(rest)? {
            require(at.is_multiple_of(64), INVALID_VALUE, "a map must be aligned to 64 bytes")?;
            return Ok(Some(Param::TensorMap(view.for_simulator(buffer_of(allocation), offset)?)));
        }
        let found = rest.first_chunk().and_then(|word| self.find(u64::from_le_bytes(*word), 0));
        Ok(found
            .map(|(allocation, offset)| Param::Buffer { buffer: buffer_of(allocation), offset }))
    }
}
