//! Matrix descriptors: where a tensor core finds a factor in shared memory.

use crate::Mode;
use crate::machine::context::Context;
use crate::machine::step::{At, Ran};
use crate::math::element::{Chunk, Element};
use crate::math::product::Factor;
use crate::shadow::{Run, merge_runs};
use crate::words::Place;
use rustc_hash::FxHashMap;
use smalti_diag::codes;
use std::sync::Arc;

/// The part of a matrix that one instruction reads.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    start: u32,
    leading: u32,
    stride: u32,
    /// Of the swizzle, which is 16 for none.
    span: u32,
    /// The 128-byte line at which the swizzle's pattern starts.
    base: u32,
    /// The first row of A or column of B, and how many.
    first: u32,
    extent: u32,
    /// The chunks along K, as a K-major matrix has them.
    parts: u32,
    /// How many bytes of each chunk aren't padding.
    filled: u32,
    /// The elements in a chunk of an M- or N-major matrix.
    across: Option<u32>,
}

impl Layout {
    /// Reads the fields that wgmma and tcgen05 descriptors share. It covers 32 bytes along K.
    pub fn new(
        descriptor: u64,
        span: u32,
        rows: std::ops::Range<u32>,
        element: Element,
        transposed: bool,
    ) -> Layout {
        let field = |bit: u32| (descriptor >> bit & 0x3FFF) as u32 * 16;
        Layout {
            start: field(0),
            leading: field(16),
            stride: field(32),
            span,
            base: (descriptor >> 49 & 7) as u32,
            first: rows.start,
            extent: rows.len() as u32,
            parts: 2,
            filled: element.filled_bytes(),
            across: transposed.then(|| element.per_chunk() as u32),
        }
    }

    pub fn with_parts(self, parts: u32) -> Layout {
        Layout { parts, ..self }
    }

    pub fn with_rows(self, rows: std::ops::Range<u32>) -> Layout {
        Layout { first: rows.start, extent: rows.len() as u32, ..self }
    }

    pub fn mode(self, operand: char) -> Mode {
        let differ = |a: Layout, b: Layout| a.chunks() != b.chunks();
        Mode::Descriptor {
            operand,
            swizzle_bytes: self.span & !16,
            k_major: self.across.is_none(),
            uses_leading: differ(self, Layout { leading: self.leading + 1024, ..self }),
            uses_stride: differ(self, Layout { stride: self.stride + 1024, ..self }),
            inside_atom: !self.start.is_multiple_of(8 * self.span),
        }
    }

    /// The address of a chunk, by its `line` across the major dimension and its `part` along it.
    fn address(&self, line: u32, part: u32) -> u32 {
        let Layout { start, leading, stride, span, .. } = *self;
        let (per_row, in_atom) = (span / 16, line % 8 * span);
        let plain = start
            + in_atom
            + match (self.across, span) {
                (None, 16) => line / 8 * stride + part * leading,
                (None, _) => line / 8 * stride + part * 16,
                (Some(_), 16) => line / 8 * leading + part * stride,
                (Some(_), _) => line / 8 * stride + part % per_row * 16 + part / per_row * leading,
            };
        plain ^ ((plain >> 7).wrapping_sub(self.base) & (per_row - 1)) << 4
    }

    /// In the order in which a [`Factor`] asks for them.
    fn chunks(&self) -> Vec<u32> {
        let rows = self.first..self.first + self.extent;
        match self.across {
            None => (rows.step_by(8))
                .flat_map(|tile| {
                    (0..self.parts).flat_map(move |part| {
                        (tile..tile + 8).map(move |row| self.address(row, part))
                    })
                })
                .collect(),
            Some(length) => (rows.step_by(length as usize))
                .flat_map(|first| {
                    (0..self.parts * length).map(move |k| self.address(k, first / length))
                })
                .collect(),
        }
    }
}

/// A layout's bytes.
pub struct Footprint {
    layout: Layout,
    /// Each address, divided by 16.
    chunks: Vec<u16>,
    pub runs: Vec<Run>,
}

/// A pipeline uses the same few descriptors again and again.
pub struct Footprints<'s> {
    cx: Context<'s>,
    known: FxHashMap<Layout, Arc<Footprint>>,
}

impl Footprint {
    /// Each chunk in turn: eight rows of one part, for each part, for each eight rows.
    pub fn chunks<'a>(&'a self, shared: &'a [u8]) -> impl Iterator<Item = &'a Chunk> {
        self.chunks.iter().map(|&index| &shared.as_chunks().0[usize::from(index)])
    }

    /// How many rows of A or columns of B it has.
    pub fn extent(&self) -> usize {
        self.layout.extent as usize
    }

    /// For each chunk: its bytes, the first of the rows or columns that have a share of them, and how many do.
    pub fn lines_of_chunks(&self) -> impl Iterator<Item = (std::ops::Range<usize>, usize, usize)> {
        let (parts, filled) = (self.layout.parts as usize, self.layout.filled as usize);
        self.chunks.iter().enumerate().map(move |(index, &chunk)| {
            let bytes = 16 * usize::from(chunk)..16 * usize::from(chunk) + filled;
            match self.layout.across.map(|it| it as usize) {
                None => (bytes, index / (8 * parts) * 8 + index % 8, 1),
                Some(length) => (bytes, index / (parts * length) * length, length),
            }
        })
    }

    /// The row or column, and the `k`, of an `element` of the `index`th chunk, which has `count` of them.
    pub fn place_of(&self, index: usize, element: usize, count: usize) -> (usize, usize) {
        let parts = self.layout.parts as usize;
        match self.layout.across {
            None => (index / (8 * parts) * 8 + index % 8, index / 8 % parts * count + element),
            Some(_) => (index / (parts * count) * count + element, index % (parts * count)),
        }
    }

    pub fn read(&self, shared: &[u8], element: Element, factor: &mut Factor) {
        let parts = self.layout.parts as usize;
        let (memory, extent, depth) =
            (shared.as_chunks::<16>().0, self.layout.extent as usize, parts * element.per_chunk());
        let chunks = &self.chunks[..];
        if self.layout.across.is_some() {
            return factor.read_mn_major(
                element,
                extent,
                depth,
                #[inline(always)]
                move |index| memory[usize::from(chunks[index])],
            );
        }
        let groups = chunks.as_chunks::<8>().0;
        factor.read_k_major(
            element,
            extent,
            depth,
            #[inline(always)]
            move |tile, part| {
                let mut rows = [[0; 16]; 8];
                for (row, &index) in rows.iter_mut().zip(&groups[parts * tile + part]) {
                    *row = memory[usize::from(index)];
                }
                rows
            },
        );
    }
}

impl<'s> Footprints<'s> {
    pub fn new(cx: Context<'s>) -> Footprints<'s> {
        Footprints { cx, known: FxHashMap::default() }
    }

    /// Keeps what it knows, which is the same in every cluster.
    pub fn start(&mut self, cx: Context<'s>) {
        self.cx = cx;
    }

    pub fn bytes_of(&mut self, at: At, layout: Layout) -> Ran<Arc<Footprint>> {
        if let Some(known) = self.known.get(&layout) {
            return Ok(known.clone());
        }
        if layout.across.is_none() && layout.span == 32 && layout.parts > 2 {
            return Err(self.cx.fault(
                codes::UNSUPPORTED_PTX,
                at,
                "the simulator doesn't model a sparse product whose K-major B has the 32-byte swizzle",
                "its rows are 64 bytes long: use the 64- or 128-byte swizzle, or none",
            ));
        }
        let (addresses, place) = (layout.chunks(), Place::Shared(at.block));
        if let Some(&address) =
            addresses.iter().find(|&&address| !self.cx.holds(at, place, address.into(), 16))
        {
            let Layout { start, leading, stride, .. } = layout;
            let note = format!(
                "the descriptor starts at {start:#x}, with a leading offset of {leading} bytes and a stride of {stride}"
            );
            return Err(self.cx.out_of_bounds(at, place, address.into(), 16).with_note(note));
        }
        let chunks =
            addresses.iter().map(|address| u16::try_from(address / 16)).collect::<Result<_, _>>();
        let chunks = chunks.map_err(|_| {
            self.cx.fault(
                codes::ACCESS_OUT_OF_BOUNDS,
                at,
                "a descriptor reaches past 1 MiB",
                "align shared variables less",
            )
        })?;
        let runs = merge_runs(addresses.iter().map(|&address| Run::new(address, layout.filled)));
        if self.known.len() == 1024 {
            self.known.clear();
        }
        Ok(self.known.entry(layout).or_insert(Arc::new(Footprint { layout, chunks, runs })).clone())
    }
}
