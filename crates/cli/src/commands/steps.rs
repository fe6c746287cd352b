//! The steps of a report that `compile` and `run` share: naming the kernel, and compiling it.

use crate::report::{Report, count};
use crate::request::Request;
use serde_json::json;
use smalti::internal::{ir_of, launch_of};
use smalti::{CompileOptions, Compiled, Fallback, Param, Result, tpu};
use std::time::Instant;

/// The first line of a report: the kernel's signature.
pub(super) fn describe<T>(request: &Request<T>, suffix: &str, report: &mut Report) {
    let kernel = &request.kernel;
    let list = |params: Vec<&Param>| {
        let each =
            params.iter().map(|param| format!("{}: {}{:?}", param.name, param.dtype, param.shape));
        each.collect::<Vec<_>>().join(", ")
    };
    let (inputs, outputs) = (list(kernel.inputs().collect()), list(kernel.outputs().collect()));
    report.line(format!("{}({inputs}) -> ({outputs}){suffix}", kernel.name()));
    report.field("kernel", kernel.name());
}

pub(super) fn compile_step(
    request: &Request,
    no_fallback: bool,
    report: &mut Report,
) -> Result<Compiled> {
    let mut options = CompileOptions::new(request.target);
    options.allow_fallback = !no_fallback;
    let start = Instant::now();
    let compiled = request.kernel.compile_with(&options)?;
    let time = request.build_time + start.elapsed();

    let launch = launch_of(&compiled);
    let blocks = count(launch.grid.iter().map(|&size| u128::from(size)).product::<u128>(), "block");
    let (threads, kibibytes) =
        (count(launch.block[0] / 128, "warpgroup"), compiled.shared_bytes().div_ceil(1024));
    let detail = format!("{blocks} of {threads}, with {kibibytes} KiB of shared memory");
    report.step("compile", &format!("compiled for {}", request.target), time, &detail);
    report.field("target", request.target.name());
    report.field("shared_bytes", compiled.shared_bytes());

    list_fallbacks(compiled.fallbacks(), report);
    Ok(compiled)
}

pub(super) fn compile_step_for_tpu(
    request: &Request<tpu::Target>,
    no_fallback: bool,
    report: &mut Report,
) -> Result<tpu::Compiled> {
    let mut options = tpu::CompileOptions::new(request.target);
    options.allow_fallback = !no_fallback;
    let start = Instant::now();
    let compiled = request.kernel.compile_for_tpu_with(&options)?;
    let time = request.build_time + start.elapsed();

    let ir = ir_of(&request.kernel);
    let blocks = count(ir.grid.iter().map(|&size| u128::from(size)).product::<u128>(), "block");
    let (steps, kibibytes) = (count(ir.step_count(), "step"), compiled.vmem_bytes().div_ceil(1024));
    let detail = format!("{blocks} of {steps}, with {kibibytes} KiB of vector memory");
    report.step("compile", &format!("compiled for {}", request.target), time, &detail);
    report.field("target", request.target.name());
    report.field("vmem_bytes", compiled.vmem_bytes());
    for (key, buffers) in [("operands", compiled.operands()), ("results", compiled.results())] {
        let object = |it: &tpu::Buffer| json!({"parameter": request.kernel.params()[it.param].name, "dtype": it.dtype.name(), "shape": it.shape});
        report.field(key, buffers.iter().map(object).collect::<Vec<_>>());
    }
    list_fallbacks(compiled.fallbacks(), report);
    Ok(compiled)
}

/// One line for each different message, at its first place. The JSON has every place once.
fn list_fallbacks(fallbacks: &[Fallback], report: &mut Report) {
    let (mut objects, mut lines) = (Vec::new(), Vec::<(_, String, usize)>::new());
    for fallback in fallbacks {
        let (span, message) = (fallback.span(), fallback.to_string());
        let object = json!({"file": span.file(), "line": span.line(), "message": message, "help": fallback.help()});
        if objects.contains(&object) {
            continue;
        }
        objects.push(object);
        match lines.iter_mut().find(|(_, known, _)| *known == message) {
            Some((_, _, others)) => *others += 1,
            None => lines.push((span, message, 0)),
        }
    }
    for (span, message, others) in lines {
        let more = if others > 0 { format!(" and {others} more") } else { String::new() };
        report.line(format!("    {span}{more}: {message}"));
    }
    report.field("fallbacks", objects);
}
