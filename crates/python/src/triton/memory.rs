//! The memory of a launch's tensors, as buffers that don't overlap.
#![allow(unsafe_code)]

use super::arguments::Tensor;
use super::poison;
use pyo3::prelude::*;
use smalti_launch::Buffer;
use smalti_sim::{Placement, View};
use smalti_tensor::DType;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// What the simulator needs of a buffer's address. Every allocator's blocks have it.
const ALIGN: u64 = 16;

pub struct Memory {
    placement: Arc<Placement>,
    /// Of each buffer.
    sizes: Vec<usize>,
    /// Of each view.
    poison_bytes: Vec<usize>,
}

impl Memory {
    /// Takes each tensor with its parameter. Those that overlap share a buffer.
    pub fn new<'a>(tensors: impl Iterator<Item = (Option<usize>, &'a Tensor)>) -> Memory {
        let tensors: Vec<_> = tensors.filter(|(_, tensor)| tensor.address != 0).collect();
        let view = |&(param, tensor): &(Option<usize>, &Tensor)| View {
            name: tensor.name.clone(),
            param,
            buffer: 0,
            offset: 0,
            element_bytes: tensor.element_bytes,
            shape: tensor.shape.clone(),
            strides: tensor.strides.clone(),
        };
        let mut views: Vec<_> = tensors.iter().map(view).collect();
        let mut order: Vec<_> = (0..views.len()).collect();
        order.sort_by_key(|&at| tensors[at].1.address);
        let mut spans: Vec<Range<u64>> = Vec::new();
        for at in order {
            let address = tensors[at].1.address;
            let (start, end) = (address - address % ALIGN, address + views[at].extent());
            match spans.last_mut() {
                Some(last) if start < last.end => last.end = last.end.max(end),
                _ => spans.push(start..end),
            }
            let buffer = spans.len() - 1;
            (views[at].buffer, views[at].offset) = (buffer, address - spans[buffer].start);
        }
        let addresses = spans.iter().map(|span| span.start).collect();
        Memory {
            placement: Arc::new(Placement { addresses, views }),
            sizes: spans.iter().map(|span| (span.end - span.start) as usize).collect(),
            poison_bytes: tensors.iter().map(|(_, tensor)| tensor.poison_bytes).collect(),
        }
    }

    pub fn placement(&self) -> Arc<Placement> {
        self.placement.clone()
    }

    pub fn view_of(&self, param: usize) -> Option<&View> {
        self.placement.views.iter().find(|view| view.param == Some(param))
    }

    /// Each has the name of its first view.
    pub fn buffers(&self) -> Vec<Buffer> {
        let buffer = |(index, &size): (usize, &usize)| {
            let first = self.placement.views.iter().find(|view| view.buffer == index);
            let name = first.map(|view| view.name.clone()).unwrap_or_default();
            Buffer { name, dtype: DType::U8, shape: vec![size] }
        };
        self.sizes.iter().enumerate().map(buffer).collect()
    }

    pub fn bytes(&mut self) -> Vec<&mut [u8]> {
        let spans = self.placement.addresses.iter().zip(&self.sizes);
        // SAFETY: each span is of tensors that the caller keeps alive, widened only within their
        // allocation. Spans don't overlap, and the borrow of `self` keeps these slices the only ones.
        spans.map(|(&address, &size)| unsafe { bytes_at(address, size) }).collect()
    }

    /// The views that may hold poison.
    pub fn poisoned_views(&self) -> impl Iterator<Item = &View> {
        let views = self.placement.views.iter().zip(&self.poison_bytes);
        views.filter(|it| *it.1 > 0).map(|it| it.0)
    }

    /// For each buffer that holds poison, where that is.
    pub fn poisoned_parts(&mut self) -> BTreeMap<usize, Vec<Range<u64>>> {
        let (placement, units) = (self.placement(), self.poison_bytes.clone());
        let (bytes, mut parts) = (self.bytes(), BTreeMap::<_, Vec<_>>::new());
        for (view, unit) in placement.views.iter().zip(units).filter(|it| it.1 > 0) {
            let within = view.offset as usize..(view.offset + view.extent()) as usize;
            let found = poison::find(bytes[view.buffer], within, unit);
            if !found.is_empty() {
                parts.entry(view.buffer).or_default().extend(found);
            }
        }
        for parts in parts.values_mut() {
            parts.sort_by_key(|part| part.start);
            parts.dedup_by(|next, last| {
                let joins = next.start <= last.end;
                last.end = if joins { last.end.max(next.end) } else { last.end };
                joins
            });
        }
        parts
    }
}

/// # Safety
///
/// The bytes must be allocated, and nothing else may use them meanwhile.
unsafe fn bytes_at<'a>(address: u64, size: usize) -> &'a mut [u8] {
    let start = std::ptr::with_exposed_provenance_mut(address as usize);
    // SAFETY: as the caller has promised.
    unsafe { std::slice::from_raw_parts_mut(start, size) }
}

/// Fills the storage of a tensor that has just been allocated.
#[pyfunction]
pub fn poison_memory(address: u64, size: usize) {
    if address != 0 {
        // SAFETY: the caller holds the new tensor, and nothing else does.
        poison::fill(unsafe { bytes_at(address, size) });
    }
}
