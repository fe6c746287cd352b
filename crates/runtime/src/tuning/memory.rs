//! A GPU's times for a list of settings, kept on disk: one file, with a line of seconds for each.

use super::choose::Subject;
use crate::Compiled;
use smalti_diag::Result;
use smalti_tensor::Tensor;
use smalti_tensor::file::write_atomically;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

/// `SMALTI_CACHE`, or else `smalti` in the user's cache.
pub fn default_cache() -> Option<PathBuf> {
    let folder = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let users = folder("XDG_CACHE_HOME").or_else(|| folder("LOCALAPPDATA"));
    let users = users.or_else(|| Some(folder("HOME")?.join(".cache")));
    folder("SMALTI_CACHE").or_else(|| Some(users?.join("smalti")))
}

pub struct Memory {
    path: PathBuf,
    count: usize,
}

impl Memory {
    /// The file is named for the GPU, and for each setting's code, its launch, which has its shapes, and
    /// the integers that it is timed on.
    pub fn new<'a>(
        cache: &Path,
        gpu: &str,
        subject: &mut dyn Subject,
        settings: impl ExactSizeIterator<Item = (usize, &'a [Compiled])>,
    ) -> Result<Memory> {
        let (mut hasher, count) = (DefaultHasher::new(), settings.len());
        gpu.hash(&mut hasher);
        for (setting, kernels) in settings {
            Vec::from_iter(kernels.iter().map(|it| (it.ptx(), it.launch_json()))).hash(&mut hasher);
            for (at, compiled) in kernels.iter().enumerate() {
                let inputs = compiled.kernel().inputs().enumerate();
                for (input, _) in inputs.filter(|(_, param)| !param.dtype.is_float()) {
                    let given = subject.input([setting, at, input])?;
                    given.as_deref().map(Tensor::bytes).hash(&mut hasher);
                }
            }
        }
        Ok(Memory { path: cache.join(format!("times-{:016x}.txt", hasher.finish())), count })
    }

    /// None if the file is missing or damaged.
    pub fn recall(&self) -> Option<Vec<f64>> {
        let text = std::fs::read_to_string(&self.path).ok()?;
        let time = |line: &str| line.parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
        text.lines().map(time).collect::<Option<Vec<_>>>().filter(|it| it.len() == self.count)
    }

    /// A folder that can't be written only means that they are timed again.
    pub fn keep(&self, times: &[f64]) {
        let text: String = times.iter().map(|it| format!("{it:e}\n")).collect();
        if self.path.parent().is_some_and(|folder| std::fs::create_dir_all(folder).is_ok()) {
            _ = write_atomically(&self.path, text);
        }
    }
}
