//! The GPU under test.

use crate::answer::{Answer, Status};
use serde_json::{Map, Value};
use smalti::internal::runs_target;
use smalti::{Device, Feature, Result, Target};
use smalti_cuda::Gpu;
use smalti_random::FAMILIES;

pub struct Machine {
    pub device: Device,
    pub gpu: Gpu,
}

impl Machine {
    pub fn open() -> Result<Machine> {
        Ok(Machine { device: Device::gpu(0)?, gpu: Gpu::open(0)? })
    }

    /// False after a fault, and while a kernel hangs.
    pub fn is_usable(&self) -> bool {
        self.gpu.stream().and_then(|stream| stream.synchronize()).is_ok()
    }

    /// False for the stand-in driver, whose times mean nothing.
    pub fn is_real(&self) -> bool {
        !self.gpu.is_emulated()
    }

    /// The other targets that it runs, oldest first. They try the fallbacks for TMA and wgmma.
    pub fn older_targets(&self) -> impl DoubleEndedIterator<Item = Target> {
        let is_older = |&it: &Target| it != self.device.target() && runs_target(&self.device, it);
        Target::ALL.iter().copied().filter(is_older)
    }

    /// The newest PTX that the driver compiles. CUDA 12.6 brought no new version.
    pub fn newest_ptx(&self) -> (u32, u32) {
        match self.gpu.driver().version() {
            (12, minor @ 6..) => (8, minor - 1),
            (major, minor) => (major.saturating_sub(4), minor),
        }
    }

    pub fn describe(&self) -> Answer {
        let target = self.device.target();
        let families = |target: Target| {
            let names = FAMILIES.iter().filter(|it| it.suits(target)).map(|it| it.name);
            (target.name().to_owned(), Value::from_iter(names))
        };
        let families: Map<_, _> =
            [target].into_iter().chain(self.older_targets()).map(families).collect();
        let (major, minor) = self.gpu.driver().version();
        Answer::new(Status::Ok, self.gpu.name())
            .with("measured", self.is_real())
            .with("target", target.name())
            .with("cuda", format!("{major}.{minor}"))
            .with("multiprocessors", self.device.multiprocessors())
            .with("has_tma", target.has(Feature::Tma))
            .with("has_clusters", target.has(Feature::Clusters))
            .with("families", families)
    }
}
