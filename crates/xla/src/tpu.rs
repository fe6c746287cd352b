//! A TPU's kernel on the CPU platform: its legalised IR, on the evaluator.
//!
//! The call carries the kernel as it was written. Compiling is deterministic, so the handler gets
//! the IR that the Mosaic text came from.

use crate::Interrupts;
use crate::cache::Cache;
use crate::cpu::{read, write};
use crate::description::{Role, Signature, Sources, from_json, quoting, sources_of, with_texts};
use crate::floats::StandardFloats;
use crate::frame::Frame;
use crate::warnings;
use serde::{Deserialize, Serialize};
use smalti::internal::ir_of;
use smalti::tpu::Compiled;
use smalti::{Access, Kernel, Param};
use smalti_diag::{Result, Source};
use smalti_ir::text::print_with_locations;
use smalti_launch::Buffer;
use smalti_tensor::file::write_stdout;

static COMPILED: Cache<(Compiled, bool, Vec<Source>)> = Cache::new(64);

/// Everything that evaluating a TPU's kernel needs. It travels as JSON.
#[derive(Serialize, Deserialize)]
pub struct TpuDescription {
    text: String,
    target: String,
    /// Whether undefined values are reported.
    pub checks: bool,
    /// The files that the kernel came from.
    pub sources: Sources,
}

impl TpuDescription {
    /// With the text of each source that isn't on disk.
    pub fn new(compiled: &Compiled) -> TpuDescription {
        TpuDescription {
            text: print_with_locations(ir_of(compiled.kernel())),
            target: compiled.target().name().to_owned(),
            checks: true,
            sources: sources_of(compiled.kernel()),
        }
    }

    /// The attribute's value.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it holds only strings and a map")
    }
}

/// # Safety
/// The frame's buffers must be in the host's memory.
pub unsafe fn execute(frame: &Frame) -> Result<()> {
    let _floats = StandardFloats::enter();
    let interrupts = Interrupts::watch();
    let description = frame.description()?;
    let (compiled, checks, sources) = &*COMPILED.get(frame.key()?, || {
        let TpuDescription { text, target, checks, sources } = from_json(description)?;
        let compiled = Kernel::parse("<kernel>", &text)?.compile_for_tpu(target.parse()?)?;
        Ok((compiled, checks, with_texts(sources)))
    })?;
    let (name, params) = (compiled.kernel().name(), compiled.kernel().params());
    let buffer =
        |it: &Param| Buffer { name: it.name.clone(), dtype: it.dtype, shape: it.shape.clone() };
    let (buffers, roles): (Vec<_>, Vec<_>) =
        params.iter().map(|param| (buffer(param), Role::of(param))).unzip();
    let places = frame.places(&Signature { name, buffers: &buffers, roles: &roles })?;

    let mut inputs = Vec::new();
    for ((param, buffer), place) in params.iter().zip(&buffers).zip(&places) {
        if let Some(operand) = place.operand.filter(|_| param.access != Access::Zeroed) {
            // SAFETY: `places` checked its type and shape.
            inputs.push(unsafe { read(buffer, operand) }?);
        }
    }
    let run = compiled
        .evaluate_until(&inputs.iter().collect::<Vec<_>>(), *checks, interrupts.has_come())
        .map_err(|error| error.map(|fault| quoting(fault, sources)))?;
    write_stdout(&run.printed)?;
    warnings::deliver(run.warnings, sources)?;
    for (output, result) in run.outputs.iter().zip(places.iter().filter_map(|it| it.result)) {
        // SAFETY: `places` checked its type and shape.
        unsafe { write(output, result) };
    }
    Ok(())
}
