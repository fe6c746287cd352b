use crate::args;
use crate::progress::ProgressLine;
use crate::report::{Report, count};
use smalti::{Result, Tensor};
use smalti_diag::Source;
use smalti_launch::LaunchFile;
use smalti_sim::{Module, Options};
use smalti_tensor::file::read_text;
use std::time::Instant;

pub fn sim(args: &args::Sim, report: &mut Report) -> Result<()> {
    let text = read_text(&args.ptx, smalti_sim::limits::PTX_BYTES as u64)?;
    let mut file = LaunchFile::load(&args.launch)?;
    let mut buffers = std::mem::take(&mut file.buffers);
    let launch = &file.launch;
    let product = |sizes: [u32; 3]| sizes.iter().map(|&size| u128::from(size)).product::<u128>();
    let (blocks, threads) =
        (count(product(launch.grid), "block"), count(product(launch.block), "thread"));
    report.line(format!("{}: {blocks} of {threads}", launch.entry));
    report.field("kernel", launch.entry.as_str());

    let start = Instant::now();
    let module = Module::parse(&Source::new(args.ptx.display().to_string(), text))?;
    let mut options = args.simulator.options();
    let progress = ProgressLine::attach(&mut options, report);
    let mut bytes: Vec<_> = buffers.iter_mut().map(Tensor::bytes_mut).collect();
    let outcome = smalti_sim::run(&module, launch, &mut bytes, &options);
    drop(progress);
    let outcome = outcome?;
    report.printed(&outcome.printed);
    report.warn(outcome.warnings);
    report.step("run", "ran on the simulator", start.elapsed(), &verdict(&options));

    // Before the comparison, since a wrong result is worth looking at.
    if let Some(folder) = &args.out_dir {
        super::create_folder(folder)?;
        for (buffer, tensor) in launch.buffers.iter().zip(&buffers) {
            tensor.save(folder.join(format!("{}.npy", buffer.name)))?;
        }
        report.line(format!(
            "  wrote {} to {}",
            count(buffers.len() as u64, "buffer"),
            folder.display()
        ));
    }
    if !file.expect.is_empty() {
        let start = Instant::now();
        file.check(&buffers)?;
        report.step("reference", "matches what is expected", start.elapsed(), "");
    }
    Ok(())
}

/// What a run that ended well has shown.
pub(super) fn verdict(options: &Options) -> String {
    match (options.checks, options.schedules) {
        (false, _) => "checks off".to_owned(),
        (true, 1) => "no faults".to_owned(),
        (true, schedules) => format!("no faults in {schedules} schedules"),
    }
}
