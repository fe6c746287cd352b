//! The CPU platform: the simulator, or for a TPU's kernel the evaluator.
//!
//! It runs on copies, which cost little beside a simulation. So operands may be read-only, shared
//! or unaligned, and a fault leaves them as they were.

use crate::cache::Cache;
use crate::description::{Call, quoting};
use crate::floats::StandardFloats;
use crate::frame::{Deferred, Frame, Place};
use crate::meeting::{self, Busy, Seat};
use crate::recording::{Recording, keep};
use crate::{Interrupts, failure_of, warnings};
use smalti_diag::Result;
use smalti_runtime::{Param, run_mesh_in_place, simulator_with_raw};
use smalti_tensor::file::write_stdout;
use smalti_tensor::{Tensor, memory, poisoned};
use std::sync::mpsc;

static PARSED: Cache<Call> = Cache::new(64);

/// XLA's own threads have as much, and the rest of a device's program may run on ours.
const STACK_BYTES: usize = 8 << 20;

/// # Safety
/// The frame's buffers must be in the host's memory.
pub unsafe fn execute(frame: &Frame) -> Result<()> {
    let run = frame.run_id()?;
    // SAFETY: the caller vouches for the buffers.
    unsafe { start(frame, run) }.inspect_err(|error| meeting::abandon(run, error))
}

unsafe fn start(frame: &Frame, run: i64) -> Result<()> {
    let (floats, _busy) = (StandardFloats::enter(), Busy::begin());
    let interrupts = Interrupts::watch();
    let description = frame.description()?;
    let call = PARSED.get(frame.key()?, || Call::parse(description, true))?;
    let kernel = call.compiled.kernel();
    let places = frame.places(&call.compiled)?;
    let initial = |(param, place): (&Param, &Place)| match place.operand {
        // SAFETY: `places` checked its type and shape.
        Some(operand) => unsafe { read(param, operand) },
        None => poisoned(param.dtype, &param.shape),
    };
    let tensors = kernel.params().iter().zip(&places).map(initial).collect::<Result<Vec<_>>>()?;

    if call.is_recorded {
        let digest = String::from_utf8_lossy(frame.key()?).into_owned();
        keep(Recording { digest, tensors: tensors.clone() });
    }
    let Some(index) = places.last().and_then(|it| it.operand).filter(|_| kernel.devices() > 1)
    else {
        let mut alone = [tensors];
        simulate(&call, &interrupts, &mut alone)?;
        // SAFETY: `places` checked their types and shapes.
        unsafe { write_results(&alone[0], &places) };
        return Ok(());
    };

    // SAFETY: `places` checked that it is one `i32`.
    let device = unsafe { index.cast::<i32>().read_unaligned() } as usize;
    let seat = Seat { run, site: frame.site()?, device };
    // XLA has few threads, and its devices may come to two calls in different orders. So each waits on
    // a thread of its own, which starts with XLA's mode for floats.
    drop(floats);
    let (send, deferred) = mpsc::channel::<Deferred>();
    let attend = move || {
        let Ok(deferred) = deferred.recv() else { return };
        deferred.complete(failure_of(move || {
            let _floats = StandardFloats::enter();
            let run_all = |devices: &mut _| simulate(&call, &interrupts, devices);
            let kernel = call.compiled.kernel();
            let tensors = meeting::attend(seat, kernel, tensors, &*interrupts.has_come(), run_all)?;
            // SAFETY: `places` checked their types and shapes, and the call isn't complete yet.
            unsafe { write_results(&tensors, &places) };
            Ok(())
        }));
    };
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(attend);
    thread.map_err(|_| memory::exhausted("a thread for one of the devices", STACK_BYTES))?;
    _ = send.send(frame.defer()?);
    Ok(())
}

/// Runs the kernel on every parameter of every device.
fn simulate(call: &Call, interrupts: &Interrupts, devices: &mut [Vec<Tensor>]) -> Result<()> {
    let quoted = |diagnostic| quoting(&call.options.sources, diagnostic);
    let mut options = call.options.clone();
    options.is_cancelled = Some(interrupts.has_come());
    let run = run_mesh_in_place(&simulator_with_raw(options), &call.compiled, devices)
        .map_err(|error| error.map(quoted))?;
    write_stdout(&run.printed)?;
    warnings::deliver(run.warnings.into_iter().map(quoted))
}

unsafe fn write_results(tensors: &[Tensor], places: &[Place]) {
    for (tensor, place) in tensors.iter().zip(places) {
        if let Some(result) = place.result {
            // SAFETY: the caller vouches for its type and shape.
            unsafe { write(tensor, result) };
        }
    }
}

// XLA packs elements of 2 and 4 bits as kernels do, from the low bits of each byte.

unsafe fn read(param: &Param, from: *const u8) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(param.dtype, &param.shape)?;
    let bytes = tensor.bytes_mut();
    // SAFETY: the caller vouches for the elements. With none, any address will do.
    unsafe { from.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
    Ok(tensor)
}

unsafe fn write(tensor: &Tensor, to: *mut u8) {
    // SAFETY: the caller vouches for the elements. With none, any address will do.
    unsafe { to.copy_from_nonoverlapping(tensor.bytes().as_ptr(), tensor.bytes().len()) };
}
