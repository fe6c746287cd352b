//! A TPU's DMAs and their semaphores, and masked loads and stores.

use super::view::at_first_axis;
use super::{Builder, Handle, Operand, Ref, Tile, shape_of};
use crate::sizes::saturate;
use smalti_ir::{DmaRange, DmaSide, Op, Remote, limits};
use smalti_tensor::Element;

/// One counter of the bytes that a TPU's DMAs have moved, or an array of them.
#[derive(Clone, Copy)]
pub struct DmaSemaphores<'k>(pub(super) Handle<'k>);

/// A copy on a TPU. It is a description: [`start`](Dma::start) and [`wait`](Dma::wait) may be far
/// apart, even in different steps.
#[derive(Clone, Copy)]
#[must_use]
pub struct Dma<'k> {
    source: Handle<'k>,
    target: Handle<'k>,
    pub(super) semaphore: Handle<'k>,
    /// By axis.
    ranges: [Option<Range<'k>>; limits::RANK as usize],
}

#[derive(Clone, Copy)]
struct Range<'k> {
    /// The start in the source, that in the target, and the count.
    values: [Handle<'k>; 3],
    is_padded: bool,
}

impl Builder {
    /// Semaphores for [`DmaSemaphores::dma`]. A shape of `[]` gives one.
    #[track_caller]
    pub fn dma_semaphores(&self, shape: impl AsRef<[usize]>) -> DmaSemaphores<'_> {
        DmaSemaphores(self.value(Op::DmaSemaphores { shape: shape_of(shape.as_ref()) }))
    }
}

impl<'k> DmaSemaphores<'k> {
    /// Those at one index of the first axis.
    #[track_caller]
    pub fn at(self, index: impl Operand<'k, i32>) -> DmaSemaphores<'k> {
        let indices = at_first_axis(self.0, index);
        DmaSemaphores(self.0.k.value(Op::Slice { source: self.0.value, indices }))
    }

    /// A copy that this one semaphore counts. Either view may be of a parameter or of shared memory,
    /// and neither may pass an edge.
    pub fn dma<T: Element>(self, source: Ref<'k, T>, target: Ref<'k, T>) -> Dma<'k> {
        Dma { source: source.0, target: target.0, semaphore: self.0, ranges: Default::default() }
    }
}

/// Accesses to a TPU's shared memory that leave some of a view to DMAs.
impl<'k, T: Element> Ref<'k, T> {
    /// Reads only where `mask` holds. The other elements of the result are undefined.
    #[track_caller]
    pub fn load_masked(self, mask: Tile<'k, bool>) -> Tile<'k, T> {
        let Handle { k, value: source } = self.0;
        Tile::new(k.value(Op::LoadMasked { source, mask: k.operand(mask) }))
    }

    /// Writes only where `mask` holds.
    #[track_caller]
    pub fn store_masked(self, value: impl Operand<'k, T>, mask: Tile<'k, bool>) {
        let Handle { k, value: target } = self.0;
        k.push(Op::StoreMasked { target, value: k.operand(value), mask: k.operand(mask) });
    }
}

impl<'k> Dma<'k> {
    /// Takes only `count` positions along an axis, from `from` in the source to `to` in the target.
    /// The views may differ in size along it. With a count of 0, nothing is copied.
    #[track_caller]
    pub fn along(
        mut self,
        axis: usize,
        from: impl Operand<'k, i32>,
        to: impl Operand<'k, i32>,
        count: impl Operand<'k, i32>,
    ) -> Dma<'k> {
        let k = self.semaphore.k;
        let values = [k.operand(from), k.operand(to), k.operand(count)];
        let range = Range { values: values.map(|value| Handle { k, value }), is_padded: false };
        match self.ranges.get_mut(axis) {
            Some(free @ None) => *free = Some(range),
            _ => {
                _ = k.misuse(
                    format!("a DMA can't take this range along axis {axis}"),
                    "name each of its axes at most once",
                )
            }
        }
        self
    }

    /// Lets the ranges so far end in the padding of their arrays' last tiles, which is undefined.
    pub fn padded(mut self) -> Dma<'k> {
        self.ranges.iter_mut().flatten().for_each(|range| range.is_padded = true);
        self
    }

    fn ranges(&self) -> Vec<DmaRange> {
        let range = |(axis, range): (usize, &Option<Range>)| {
            let Range { values, is_padded } = (*range)?;
            let [from, to, count] = values.map(|handle| handle.value);
            Some(DmaRange { axis: saturate(axis), from, to, count, is_padded })
        };
        self.ranges.iter().enumerate().filter_map(range).collect()
    }

    /// Starts it.
    #[track_caller]
    pub fn start(self) {
        self.start_as(None);
    }

    #[track_caller]
    pub(super) fn start_as(self, remote: Option<Remote>) {
        let Handle { k, value: semaphore } = self.semaphore;
        let (source, target) = (k.own(self.source), k.own(self.target));
        k.push(Op::Dma { source, target, semaphore, ranges: self.ranges(), remote });
    }

    /// Waits for its bytes. It has landed once every DMA on its semaphore has been waited for.
    #[track_caller]
    pub fn wait(self) {
        self.wait_on(self.semaphore, DmaSide::Local);
    }

    #[track_caller]
    pub(super) fn wait_on(self, semaphore: Handle<'k>, side: DmaSide) {
        let (k, semaphore) = (self.semaphore.k, self.semaphore.k.own(semaphore));
        let (source, target) = (k.own(self.source), k.own(self.target));
        k.push(Op::WaitDma { source, target, semaphore, ranges: self.ranges(), side });
    }
}
