//! Who makes an access, and when.

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Stream {
    /// Ordinary accesses.
    Thread,
    /// Ordinary accesses that a proxy fence has followed, in shared and in global memory.
    FencedShared,
    FencedGlobal,
    /// Ordinary accesses that a release to the tensormap proxy has followed.
    FencedMap,
    /// `cp.async`, and that followed by a proxy fence.
    Copy,
    FencedCopy,
    Wgmma,
    /// `wgmma`s that some warp of the warpgroup has waited for, and then arrived on an mbarrier.
    ReleasedWgmma,
    /// The two halves of a bulk store, which can be waited for separately.
    BulkReads,
    BulkWrites,
    TensorMma,
    TensorLoad,
    TensorStore,
    /// Tensor memory loads and stores that `tcgen05.fence::before_thread_sync` has followed.
    FencedTensor,
    /// Copies that complete on an mbarrier. Its time counts phases. It must come last.
    Barrier,
}

/// `index` is a warp's position in its cluster, or an mbarrier's slot.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Actor {
    pub stream: Stream,
    pub index: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Epoch {
    pub actor: Actor,
    pub time: u32,
}

impl Epoch {
    pub fn new(stream: Stream, index: usize, time: u32) -> Epoch {
        Epoch { actor: Actor { stream, index: index as u32 }, time }
    }

    pub fn in_stream(self, stream: Stream) -> Epoch {
        Epoch::new(stream, self.actor.index as usize, self.time)
    }
}
