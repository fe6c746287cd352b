//! Kernels across a TPU's devices and cores: regular semaphores, and remote DMAs and signals.

use super::view::at_first_axis;
use super::{Builder, Dma, DmaSemaphores, Handle, Operand, Scalar, Tile, shape_of};
use crate::sizes::saturate;
use smalti_ir::{DmaSide, Op, Remote};

/// One of a TPU's regular semaphores, which count signals, or an array of them.
#[derive(Clone, Copy)]
pub struct Semaphores<'k>(Handle<'k>);

/// The core that a DMA or a signal goes to. [`Builder::on_device`] and [`Builder::on_core`] make one.
#[derive(Clone, Copy)]
pub struct Destination<'k> {
    k: &'k Builder,
    device: Option<Handle<'k>>,
    core: Option<Handle<'k>>,
}

/// A copy into another core's memory. The sender starts it, and each side waits for its own part.
#[derive(Clone, Copy)]
#[must_use]
pub struct RemoteDma<'k> {
    dma: Dma<'k>,
    to: Destination<'k>,
    sent: Handle<'k>,
}

impl Builder {
    /// Makes `count` devices run the kernel, each on arrays of its own, and returns this one's index.
    #[track_caller]
    pub fn devices(&self, count: usize) -> Scalar<'_> {
        self.state.borrow_mut().kernel.devices = saturate(count);
        Tile::new(self.value(Op::DeviceIndex))
    }

    /// Lets devices enter the kernel without meeting first.
    pub fn no_entry_barrier(&self) {
        self.state.borrow_mut().kernel.no_entry_barrier = true;
    }

    /// Regular semaphores, which start at 0 and must end so. A shape of `[]` gives one.
    #[track_caller]
    pub fn semaphores(&self, shape: impl AsRef<[usize]>) -> Semaphores<'_> {
        Semaphores(self.value(Op::Semaphores { shape: shape_of(shape.as_ref()) }))
    }

    /// The semaphore that others may signal before this device has entered the kernel. With it,
    /// devices don't meet at entry. Kernels with other neighbours need another `collective_id`.
    #[track_caller]
    pub fn barrier_semaphore(&self, collective_id: u32) -> Semaphores<'_> {
        let old = self.state.borrow_mut().kernel.collective_id.replace(collective_id);
        if old.is_some_and(|old| old != collective_id) {
            self.misuse("the kernel is given two `collective_id`s", "use one barrier semaphore");
        }
        Semaphores(self.value(Op::BarrierSemaphore))
    }

    /// The same core of the device that has this index.
    #[track_caller]
    pub fn on_device<'k>(&'k self, device: impl Operand<'k, i32>) -> Destination<'k> {
        let device = Some(Handle { k: self, value: self.operand(device) });
        Destination { k: self, device, core: None }
    }

    /// A core of this device: the block at that position of the grid.
    #[track_caller]
    pub fn on_core<'k>(&'k self, core: impl Operand<'k, i32>) -> Destination<'k> {
        Destination { k: self, device: None, core: None }.core(core)
    }
}

impl<'k> Destination<'k> {
    /// Another core of the same device.
    #[track_caller]
    pub fn core(self, core: impl Operand<'k, i32>) -> Destination<'k> {
        Destination { core: Some(Handle { k: self.k, value: self.k.operand(core) }), ..self }
    }

    #[track_caller]
    fn in_kernel(self, k: &Builder) -> smalti_ir::Destination {
        let [device, core] = [self.device, self.core].map(|part| Some(k.own(part?)));
        smalti_ir::Destination { device, core }
    }
}

impl<'k> Semaphores<'k> {
    /// Those at one index of the first axis.
    #[track_caller]
    pub fn at(self, index: impl Operand<'k, i32>) -> Semaphores<'k> {
        let indices = at_first_axis(self.0, index);
        Semaphores(self.0.k.value(Op::Slice { source: self.0.value, indices }))
    }

    /// Adds `amount`.
    #[track_caller]
    pub fn signal(self, amount: impl Operand<'k, i32>) {
        let Handle { k, value: semaphore } = self.0;
        k.push(Op::Signal { semaphore, amount: k.operand(amount), to: None });
    }

    /// Adds `amount` to the same semaphore of another core.
    #[track_caller]
    pub fn signal_to(self, to: Destination<'k>, amount: impl Operand<'k, i32>) {
        let Handle { k, value: semaphore } = self.0;
        k.push(Op::Signal { semaphore, amount: k.operand(amount), to: Some(to.in_kernel(k)) });
    }

    /// Waits until it is at least `amount`, and takes that much from it.
    #[track_caller]
    pub fn wait(self, amount: impl Operand<'k, i32>) {
        let Handle { k, value: semaphore } = self.0;
        k.push(Op::WaitSignal { semaphore, amount: k.operand(amount), keep: false });
    }

    /// What it holds now. That orders no memory.
    #[track_caller]
    pub fn read(self) -> Scalar<'k> {
        Tile::new(self.0.k.value(Op::ReadSemaphore { semaphore: self.0.value }))
    }
}

impl<'k> Dma<'k> {
    /// Makes its target and its semaphore those of another core. `sent` counts it on this one.
    pub fn to(self, to: Destination<'k>, sent: DmaSemaphores<'k>) -> RemoteDma<'k> {
        RemoteDma { dma: self, to, sent: sent.0 }
    }
}

impl RemoteDma<'_> {
    /// Starts it.
    #[track_caller]
    pub fn start(self) {
        let k = self.dma.semaphore.k;
        self.dma.start_as(Some(Remote { to: self.to.in_kernel(k), sent: k.own(self.sent) }));
    }

    /// Waits until its source has been read.
    #[track_caller]
    pub fn wait_sent(self) {
        self.dma.wait_on(self.sent, DmaSide::Sender);
    }

    /// Waits until as many bytes have come from other cores.
    #[track_caller]
    pub fn wait_received(self) {
        let side = DmaSide::Receiver(self.to.in_kernel(self.dma.semaphore.k));
        self.dma.wait_on(self.dma.semaphore, side);
    }
}
