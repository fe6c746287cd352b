//! Memory on a GPU.

use crate::context::Context;
use crate::sys::call;
use smalti_diag::Result;
use std::fmt;
use std::sync::Arc;

/// Memory on a GPU, from [`Gpu::allocate`](crate::Gpu::allocate). Clones share it. It is freed when
/// the last clone is gone and no stream's work needs it.
#[derive(Clone)]
pub struct DeviceBuffer(pub(crate) Arc<Allocation>);

pub(crate) struct Allocation {
    pub context: Arc<Context>,
    address: u64,
    size: usize,
}

impl DeviceBuffer {
    pub(crate) fn allocate(context: &Arc<Context>, size: usize) -> Result<DeviceBuffer> {
        let _current = context.enter()?;
        let mut address = 0;
        // The driver refuses 0 bytes, and an empty array still needs an address.
        // SAFETY: the pointer is to a local.
        unsafe { call!(context.driver, cuMemAlloc_v2(&mut address, size.max(1))) }.map_err(
            |error| {
                error.diagnostics()[0].clone().with_note(format!("{size} bytes were asked for"))
            },
        )?;
        Ok(DeviceBuffer(Arc::new(Allocation { context: context.clone(), address, size })))
    }

    /// The device pointer.
    pub fn address(&self) -> u64 {
        self.0.address
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.0.size
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let address = self.address;
        // SAFETY: this is the only owner, as streams own what their work uses.
        self.context.release(move |api| unsafe { (api.cuMemFree_v2)(address) });
    }
}

impl fmt::Debug for DeviceBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceBuffer({} bytes at {:#x})", self.size(), self.address())
    }
}
