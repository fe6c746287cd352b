use super::launch_edits;
use crate::args::{self, KernelChoice};
use crate::destinations::check_distinct;
use crate::report::{Report, count};
use crate::request::Request;
use serde_json::json;
use smalti::internal::{AnyTarget, launch_of, text_after};
use smalti::{CompileOptions, Compiled, Device, Fallback, Param, Result, SimulatorOptions};
use smalti_tensor::file::write_atomically;
use std::path::{Path, PathBuf};
use std::time::Instant;

pub fn compile(args: &args::Compile, report: &mut Report) -> Result<()> {
    if let Some(target) = args::named_tpu(&args.choice) {
        let request = Request::for_tpu(&args.choice, target)?;
        describe(&request, "", report);
        let compiled = super::tpu::compile_step(&request, args.no_fallback, report)?;
        let [mlir] = destinations(args, &request, ["kernel.mlir"])?;
        return write(&[(&mlir, compiled.mlir())], report);
    }
    let request = Request::new(&args.choice, &device_for(&args.choice)?)?;
    describe(&request, "", report);
    let compiled = compile_step(&request, args.no_fallback, report)?;
    let [ptx, launch] = destinations(args, &request, ["kernel.ptx", "launch.json"])?;
    let json = compiled.launch_json();
    let stamped = format!("{}{}\n", compiled.ptx(), launch_edits::stamp(&json));
    if !launch_edits::should_keep(&launch, &ptx, &compiled)? {
        return write(&[(&ptx, &stamped), (&launch, &json)], report);
    }
    write(&[(&ptx, &stamped)], report)?;
    report.line(format!("  kept {}, with its edits", launch.display()));
    report.field("kept", vec![launch.display().to_string()]);
    Ok(())
}

fn destinations<T, const N: usize>(
    args: &args::Compile,
    request: &Request<T>,
    names: [&str; N],
) -> Result<[PathBuf; N]> {
    super::create_folder(&args.out_dir)?;
    let paths = names.map(|name| args.out_dir.join(name));
    let inputs = args.choice.files().chain(request.sources());
    check_distinct(inputs, paths.iter().map(PathBuf::as_path))?;
    Ok(paths)
}

fn write(files: &[(&Path, &str)], report: &mut Report) -> Result<()> {
    let mut written = Vec::new();
    for (path, text) in files {
        write_atomically(path, text)?;
        written.push(path.display().to_string());
    }
    report.line(format!("  wrote {}", written.join(" and ")));
    report.field("files", written);
    Ok(())
}

pub fn print(args::Print { choice, after }: &args::Print, report: &mut Report) -> Result<()> {
    let (kernel, target) = match args::named_tpu(choice) {
        Some(target) => (Request::for_tpu(choice, target)?.kernel, AnyTarget::Tpu(target)),
        None => {
            let request = Request::new(choice, &device_for(choice)?)?;
            (request.kernel, AnyTarget::Gpu(request.target))
        }
    };
    let text = match after {
        Some(stage) => text_after(&kernel, target, stage)?,
        None => kernel.to_string(),
    };
    report.line(text.trim_end());
    report.field("text", text);
    Ok(())
}

/// With a target named, the output doesn't depend on the machine that it is compiled on.
fn device_for(choice: &KernelChoice) -> Result<Device> {
    Ok(match args::parse_target(&choice.target)? {
        Some(target) => Device::simulator_with(SimulatorOptions::new(target)),
        None => Device::gpu(0).unwrap_or_else(|_| Device::simulator()),
    })
}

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

/// One line for each different message, at its first place. The JSON has every place once.
pub(super) fn list_fallbacks(fallbacks: &[Fallback], report: &mut Report) {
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
