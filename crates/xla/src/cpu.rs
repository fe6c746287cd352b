//! The CPU platform: the simulator.
//!
//! It runs on copies, which cost little beside a simulation. So operands may be read-only, shared
//! or unaligned, and a fault leaves them as they were.

use crate::Interrupts;
use crate::cache::Cache;
use crate::description::{Call, quoting};
use crate::floats::StandardFloats;
use crate::frame::{Frame, Place};
use crate::warnings;
use smalti::Kernel;
use smalti::internal::{parse_ptx, simulate_module};
use smalti_diag::Result;
use smalti_launch::Buffer;
use smalti_sim::{Module, Options};
use smalti_tensor::file::write_stdout;
use smalti_tensor::{Tensor, poisoned};

static PARSED: Cache<(Call, Kernel, Module)> = Cache::new(64);

/// # Safety
/// The frame's buffers must be in the host's memory.
pub unsafe fn execute(frame: &Frame) -> Result<()> {
    let _floats = StandardFloats::enter();
    let interrupts = Interrupts::watch();
    let description = frame.description()?;
    let (call, kernel, module) = &*PARSED.get(frame.key()?, || {
        let call = Call::parse(description)?;
        let (kernel, module) =
            (Kernel::parse("<kernel>", &call.text)?, parse_ptx(&call.program.ptx)?);
        Ok((call, kernel, module))
    })?;
    let places = frame.places(&call.signature())?;
    let initial = |(buffer, place): (&Buffer, &Place)| match place.operand {
        // SAFETY: `places` checked its type and shape.
        Some(operand) => unsafe { read(buffer, operand) },
        None => poisoned(buffer.dtype, &buffer.shape),
    };
    let mut tensors =
        call.program.launch.buffers.iter().zip(&places).map(initial).collect::<Result<Vec<_>>>()?;

    let mut options = Options::default();
    (options.checks, options.sources) = (call.checks, call.sources.clone());
    (options.multiprocessors, options.numerics) = (call.multiprocessors, call.numerics);
    (options.keep_going, options.allow) = (call.keep_going, call.allow.clone());
    options.is_cancelled = Some(interrupts.has_come());
    let mut buffers: Vec<_> = tensors.iter_mut().map(Tensor::bytes_mut).collect();
    let report = simulate_module(kernel, module, &call.program.launch, &mut buffers, options)
        .map_err(|error| error.map(|fault| quoting(fault, &call.sources)))?;

    write_stdout(&report.printed)?;
    warnings::deliver(report.warnings, &call.sources)?;
    for (tensor, place) in tensors.iter().zip(&places) {
        if let Some(result) = place.result {
            // SAFETY: `places` checked its type and shape.
            unsafe { write(tensor, result) };
        }
    }
    Ok(())
}

// XLA packs 4-bit elements as kernels do: two to a byte, the first in the low half.

pub unsafe fn read(buffer: &Buffer, from: *const u8) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(buffer.dtype, &buffer.shape)?;
    let bytes = tensor.bytes_mut();
    // SAFETY: the caller vouches for the elements. With none, any address will do.
    unsafe { from.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
    Ok(tensor)
}

pub unsafe fn write(tensor: &Tensor, to: *mut u8) {
    // SAFETY: the caller vouches for the elements. With none, any address will do.
    unsafe { to.copy_from_nonoverlapping(tensor.bytes().as_ptr(), tensor.bytes().len()) };
}
