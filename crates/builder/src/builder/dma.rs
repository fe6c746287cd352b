//! A TPU's DMAs and their semaphores, and masked loads and stores.

use super::view::at_first_axis;
use super::{Builder, Handle, Operand, Ref, Tile, shape_of};
use smalti_ir::Op;
use smalti_tensor::Element;

/// One counter of the bytes that a TPU's DMAs have moved, or an array of them.
#[derive(Clone, Copy)]
pub struct DmaSemaphores<'k>(Handle<'k>);

/// A copy on a TPU. It is a description: [`start`](Dma::start) and [`wait`](Dma::wait) may be far
/// apart, even in different steps.
#[derive(Clone, Copy)]
#[must_use]
pub struct Dma<'k> {
    source: Handle<'k>,
    target: Handle<'k>,
    semaphore: Handle<'k>,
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
        Dma { source: source.0, target: target.0, semaphore: self.0 }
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

impl Dma<'_> {
    /// Starts it.
    #[track_caller]
    pub fn start(self) {
        let Handle { k, value: semaphore } = self.semaphore;
        k.push(Op::Dma { source: k.own(self.source), target: k.own(self.target), semaphore });
    }

    /// Waits for its bytes. It has landed once every DMA on its semaphore has been waited for.
    #[track_caller]
    pub fn wait(self) {
        let Handle { k, value: semaphore } = self.semaphore;
        k.push(Op::WaitDma { source: k.own(self.source), target: k.own(self.target), semaphore });
    }
}
