//! The kernels that a GPU has run lately, so that the driver compiles each once.

use crate::Launcher;
use crate::context::Context;
use crate::kernel::Kernel;
use crate::lock::lock;
use smalti_diag::Result;
use smalti_launch::Launch;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

const CAPACITY: usize = 64;

/// PTX, with the launch that was made for it.
#[derive(Debug)]
pub struct Program {
    /// The module.
    pub ptx: String,
    /// How one of its kernels starts.
    pub launch: Launch,
}

/// One GPU's launchers, the most recently used first. One that drops out stays loaded for as long
/// as anything else holds it.
#[derive(Default)]
pub(crate) struct Programs(Mutex<VecDeque<(Arc<Program>, Launcher)>>);

impl Programs {
    pub fn launcher(&self, context: &Arc<Context>, program: &Arc<Program>) -> Result<Launcher> {
        // Held while loading, so that threads that want the same program load it once.
        let mut recent = lock(&self.0);
        // The text is compared only the first time that this `Arc` comes. Launches are compared as
        // files, since `==` would take a parameter of -0.0 for 0.0.
        let is_equal = |old: &Program| {
            old.ptx == program.ptx && old.launch.to_json() == program.launch.to_json()
        };
        let position = (recent.iter().position(|(old, _)| Arc::ptr_eq(old, program)))
            .or_else(|| recent.iter().position(|(old, _)| is_equal(old)));
        let launcher = match position.and_then(|position| recent.remove(position)) {
            Some((_, launcher)) => launcher,
            None => {
                let Program { ptx, launch } = &**program;
                Kernel::load(context, ptx, &launch.entry)?.launcher(launch)?
            }
        };
        recent.push_front((program.clone(), launcher.clone()));
        recent.truncate(CAPACITY);
        Ok(launcher)
    }
}
