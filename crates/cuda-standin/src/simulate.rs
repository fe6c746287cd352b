//! Runs one launch on the simulator, and says how it ended.

use crate::settings::Settings;
use crate::status::*;
use smalti_diag::Kind;
use smalti_launch::Launch;
use smalti_sim::{Module, Numerics, Options};
use std::io::Write;

pub enum Ending {
    Finished,
    Hung,
    Faulted(Status),
}

/// Runs a kernel with every check on. A GPU would let a race pass, but here it fails the launch.
pub fn simulate(
    module: &Module,
    launch: &Launch,
    buffers: &mut [&mut [u8]],
    settings: &Settings,
) -> Ending {
    let mut options = Options::default();
    options.multiprocessors = settings.multiprocessors;
    options.capability = Some(settings.capability);
    if settings.numerics == Numerics::Hardware {
        options.numerics = module.closest_numerics(launch).unwrap_or_default();
    }
    let error = match smalti_sim::run(module, launch, buffers, &options) {
        Ok(report) => {
            // As with a real driver, a closed standard output doesn't fail the kernel.
            let mut out = std::io::stdout();
            _ = out.write_all(report.printed.as_bytes()).and_then(|()| out.flush());
            return Ending::Finished;
        }
        Err(error) => error,
    };
    eprintln!("stand-in CUDA driver: the simulator stopped the kernel:\n{error}");
    match error.code().kind() {
        Kind::Deadlock => Ending::Hung,
        Kind::OutOfBounds => Ending::Faulted(ILLEGAL_ADDRESS),
        Kind::Misaligned => Ending::Faulted(MISALIGNED_ADDRESS),
        _ => Ending::Faulted(LAUNCH_FAILED),
    }
}
