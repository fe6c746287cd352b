//! The CUDA platform: one launch on XLA's stream, with no copy and no wait.
//!
//! XLA prepares every call of an executable, on every device, before it executes any. The module is
//! loaded then, as a load may wait for running kernels, which a collective could hold up for ever.
//!
//! That leaves the execute stage with only what stream capture allows. The launch depends on nothing
//! but the description and the buffers' addresses, and XLA captures again when an address changes.
//! Tensor maps are passed by value, so the graph has its own copies. XLA fills a `zeroed` operand
//! itself, before each replay.

use crate::bad_call;
use crate::cache::{Cache, lock};
use crate::description::{Call, Role};
use crate::frame::{Frame, Place};
use smalti_cuda::{Gpu, Launcher};
use smalti_diag::{Diagnostic, Result, codes};
use smalti_launch::Buffer;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

/// What vector loads and TMA need of an array.
const ALIGNMENT: u64 = 16;

/// A graph may be replayed at any time, with no call of ours, so these are never unloaded.
static LOADED: Cache<Loaded> = Cache::new(usize::MAX);

struct Loaded {
    call: Call,
    /// By the device's ordinal.
    launchers: Mutex<BTreeMap<usize, (Gpu, Launcher)>>,
}

impl Loaded {
    fn of(frame: &Frame) -> Result<Arc<Loaded>> {
        LOADED.get(frame.key()?, || {
            let call = Call::parse(frame.description()?)?;
            if call.keep_going || !call.allow.is_empty() {
                let message =
                    "`keep_going` and `allow` are for the simulator, and mean nothing on a GPU";
                let help = "leave them out, or set JAX_PLATFORMS=cpu to check the kernel there";
                return Err(Diagnostic::error(codes::BAD_ARGUMENTS, message)
                    .with_help(help)
                    .into());
            }
            Ok(Loaded { call, launchers: Mutex::default() })
        })
    }

    fn on(&self, ordinal: usize) -> Result<(Gpu, Launcher)> {
        if let Some(found) = lock(&self.launchers).get(&ordinal) {
            return Ok(found.clone());
        }
        // Unlocked: a load may wait for its GPU, and that for a launch on another.
        let gpu = Gpu::open(ordinal)?;
        let launcher = gpu.launcher(&self.call.program)?;
        Ok(lock(&self.launchers).entry(ordinal).or_insert((gpu, launcher)).clone())
    }
}

/// The frame has no stream at this stage, and its buffers may not be the call's.
pub fn prepare(frame: &Frame) -> Result<()> {
    Loaded::of(frame)?.on(frame.device_ordinal()?).map(drop)
}

/// # Safety
/// The frame's stream and buffers must be in the primary context of its device.
pub unsafe fn execute(frame: &Frame) -> Result<()> {
    let loaded = Loaded::of(frame)?;
    let call = &loaded.call;
    let places = frame.places(&call.signature())?;
    let addresses = call.program.launch.buffers.iter().zip(places).map(address);
    let addresses = addresses.collect::<Result<Vec<_>>>()?;
    check_overlaps(call, &addresses)?;
    let (ordinal, stream) = (frame.device_ordinal()?, frame.stream()?);
    let (gpu, launcher) = loaded.on(ordinal)?;
    // SAFETY: XLA keeps the buffers until its stream is past the launch, and `LOADED` the kernel.
    unsafe { gpu.stream_from_raw(stream).launch_raw(&launcher, &addresses) }
}

fn address((buffer, place): (&Buffer, Place)) -> Result<u64> {
    let address = place.result.or(place.operand).map_or(0, |start| start.addr() as u64);
    let name = &buffer.name;
    if buffer.size() == 0 {
        return Ok(address);
    }
    if place.operand.zip(place.result).is_some_and(|(operand, result)| operand != result) {
        return Err(bad_call(format!("the result for `{name}` isn't aliased to its operand")));
    }
    if !address.is_multiple_of(ALIGNMENT) {
        let message =
            format!("`{name}` is at {address:#x}, which isn't aligned to {ALIGNMENT} bytes");
        return Err(refusal(message).into());
    }
    Ok(address)
}

/// A kernel takes it that what it writes is no other parameter's memory.
fn check_overlaps(call: &Call, addresses: &[u64]) -> Result<()> {
    let buffers = &call.program.launch.buffers;
    let end = |index: usize| addresses[index].saturating_add(buffers[index].size());
    for written in (0..buffers.len()).filter(|&index| call.roles[index] != Role::In) {
        let overlaps = |&other: &usize| {
            other != written
                && addresses[other].max(addresses[written]) < end(other).min(end(written))
        };
        if let Some(other) = (0..buffers.len()).find(overlaps) {
            let (written, other) = (&buffers[written].name, &buffers[other].name);
            let message =
                format!("the kernel writes `{written}`, which shares memory with `{other}`");
            return Err(refusal(message).into());
        }
    }
    Ok(())
}

fn refusal(message: String) -> Diagnostic {
    Diagnostic::error(codes::GPU_ARGUMENT_MISMATCH, message).with_help("pass a copy of the array")
}
