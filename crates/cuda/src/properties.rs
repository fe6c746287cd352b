//! What the driver says of a GPU, with no context.

use crate::Driver;
use crate::sys::{self, c_text, call};
use smalti_diag::{Diagnostic, Result, codes};
use std::ffi::c_int;

/// What a GPU is, from [`Driver::properties`]. Asking takes no context, and none of its memory.
#[derive(Clone, Debug)]
pub struct Properties {
    /// The product's name.
    pub name: String,
    /// Major and minor, such as `(9, 0)` for sm_90.
    pub capability: (u32, u32),
    /// How many streaming multiprocessors it has.
    pub multiprocessors: u32,
    /// The most shared memory that a block can have, in bytes.
    pub shared_bytes_limit: u32,
    /// The size of its L2 cache, in bytes.
    pub l2_bytes: usize,
    /// Whether it says that it has no clock. It is then no hardware, and its times mean nothing.
    pub is_emulated: bool,
    /// The `CUdevice`.
    pub(crate) device: c_int,
}

impl Driver {
    /// Describes a GPU without opening it. They are numbered from 0.
    pub fn properties(&self, ordinal: usize) -> Result<Properties> {
        Properties::read(self, ordinal)
    }
}

impl Properties {
    fn read(driver: &Driver, ordinal: usize) -> Result<Properties> {
        let count = driver.gpu_count()?;
        if ordinal >= count {
            let message = format!("there is no GPU {ordinal}, as the CUDA driver finds {count}");
            let help = "count from 0, and check `nvidia-smi` and `CUDA_VISIBLE_DEVICES`";
            return Err(Diagnostic::error(codes::NO_GPU, message).with_help(help).into());
        }
        let (mut device, mut name) = (0, [0u8; 256]);
        // SAFETY: the pointers are to locals, and the name's last byte stays 0.
        unsafe {
            call!(driver, cuDeviceGet(&mut device, ordinal as c_int))?;
            call!(driver, cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
        }
        let attribute = |attribute| -> Result<u32> {
            let mut value = 0;
            // SAFETY: the pointer is to a local.
            unsafe { call!(driver, cuDeviceGetAttribute(&mut value, attribute, device)) }?;
            Ok(value.unsigned_abs())
        };
        Ok(Properties {
            name: c_text(&name),
            capability: (
                attribute(sys::DEVICE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(sys::DEVICE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            multiprocessors: attribute(sys::DEVICE_MULTIPROCESSOR_COUNT)?,
            shared_bytes_limit: attribute(sys::DEVICE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            l2_bytes: attribute(sys::DEVICE_L2_CACHE_SIZE)? as usize,
            is_emulated: matches!(attribute(sys::DEVICE_CLOCK_RATE), Ok(0)),
            device,
        })
    }
}
