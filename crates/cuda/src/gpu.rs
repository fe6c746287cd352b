//! An open GPU, and a whole run on the host's buffers.

use crate::context::Context;
use crate::failure::mismatch;
use crate::launch::check_sizes;
use crate::lock::lock;
use crate::program::Programs;
use crate::sys::Handle;
use crate::{DeviceBuffer, Driver, Kernel, Launcher, Program, Properties, Stream, fork};
use smalti_diag::Result;
use smalti_launch::Launch;
use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const TIMEOUT_VARIABLE: &str = "SMALTI_GPU_TIMEOUT";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// What [`Gpu::open`] has opened, by ordinal. Making a context takes a large part of a second, and
/// destroying it unloads every kernel, so these are never closed.
static OPEN: Mutex<Vec<(usize, Gpu)>> = Mutex::new(Vec::new());

/// An open GPU. Clones share it.
#[derive(Clone)]
pub struct Gpu {
    context: Arc<Context>,
    programs: Arc<Programs>,
    timeout: Duration,
}

/// How long each step of [`Gpu::run`] took.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Timing {
    /// The driver's compilation of the PTX, by the host's clock.
    pub load: Duration,
    /// Allocating the buffers and copying them to the GPU, by the host's clock.
    pub upload: Duration,
    /// The kernel, by the GPU's clock. It is a first launch, so it is no benchmark.
    pub kernel: Duration,
    /// Copying the buffers back, by the host's clock.
    pub download: Duration,
}

impl Driver {
    /// Opens a GPU, until the last handle on it is dropped. They are numbered from 0.
    pub fn open(&self, ordinal: usize) -> Result<Gpu> {
        Gpu::new(self, ordinal)
    }
}

impl Gpu {
    /// Opens a GPU of the driver that [`Driver::load`] finds, for the rest of the process. They are
    /// numbered from 0.
    ///
    /// [`is_unavailable`](crate::is_unavailable) tells whether it failed for want of a driver or a GPU.
    pub fn open(ordinal: usize) -> Result<Gpu> {
        let driver = Driver::load()?;
        let mut open = lock(&OPEN);
        let is_wanted = |(its, gpu): &&(usize, Gpu)| *its == ordinal && gpu.driver().is(&driver);
        if let Some((_, gpu)) = open.iter().find(is_wanted) {
            return Ok(gpu.clone().with_timeout(default_timeout()?));
        }
        let gpu = driver.open(ordinal)?;
        open.push((ordinal, gpu.clone()));
        Ok(gpu)
    }

    fn new(driver: &Driver, ordinal: usize) -> Result<Gpu> {
        let (properties, timeout) = (driver.properties(ordinal)?, default_timeout()?);
        let context = Arc::new(Context::retain(driver, properties)?);
        Ok(Gpu { context, programs: Arc::default(), timeout })
    }

    /// Sets how long a wait may last, for streams that are made from now on. The default is
    /// `SMALTI_GPU_TIMEOUT` seconds, or else a minute.
    ///
    /// Nothing can stop a kernel that overruns. Until it ends, every call on this GPU but
    /// [`Stream::launch_raw`] fails, and nothing is freed.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Gpu {
        Gpu { timeout, ..self }
    }

    /// Its name, its compute capability and its sizes.
    pub fn properties(&self) -> &Properties {
        &self.context.properties
    }

    /// The product's name.
    pub fn name(&self) -> &str {
        &self.properties().name
    }

    /// Whether it is no hardware, so that its times mean nothing.
    pub fn is_emulated(&self) -> bool {
        self.context.properties.is_emulated
    }

    /// The driver that it was opened with.
    pub fn driver(&self) -> &Driver {
        &self.context.driver
    }

    /// Has the driver compile `ptx`, and takes the kernel called `entry` from it.
    ///
    /// The kernel is trusted: nothing on a GPU keeps it within its buffers.
    pub fn load(&self, ptx: &str, entry: &str) -> Result<Kernel> {
        Kernel::load(&self.context, ptx, entry)
    }

    /// Loads a program and checks its launch, unless it is among the 64 that this GPU has been
    /// asked for most recently.
    pub fn launcher(&self, program: &Arc<Program>) -> Result<Launcher> {
        fork::check()?;
        self.programs.launcher(&self.context, program)
    }

    /// Allocates `size` bytes, which may be 0. They aren't cleared.
    pub fn allocate(&self, size: usize) -> Result<DeviceBuffer> {
        DeviceBuffer::allocate(&self.context, size)
    }

    /// Makes a stream, which doesn't synchronise with the default stream.
    pub fn stream(&self) -> Result<Stream> {
        Stream::create(&self.context, self.timeout)
    }

    /// Wraps the caller's own `CUstream`, and never destroys it. Null is the default stream.
    ///
    /// # Safety
    /// The stream must be in this GPU's primary context, and outlive the result.
    pub unsafe fn stream_from_raw(&self, stream: *mut c_void) -> Stream {
        Stream::new(&self.context, Handle(stream), false, self.timeout)
    }

    /// Loads a kernel, copies `buffers` to the GPU, runs it, and copies them all back.
    pub fn run(&self, ptx: &str, launch: &Launch, buffers: &mut [&mut [u8]]) -> Result<Timing> {
        launch.validate()?;
        check_sizes(launch, buffers.iter().map(|bytes| bytes.len()))?;
        let (launcher, load) = timed(|| self.load(ptx, &launch.entry)?.launcher(launch))?;
        Ok(Timing { load, ..self.run_loaded(&launcher, buffers)? })
    }

    /// Copies `buffers` to the GPU, runs a kernel, and copies them all back.
    pub fn run_loaded(&self, launcher: &Launcher, buffers: &mut [&mut [u8]]) -> Result<Timing> {
        check_sizes(&launcher.0.launch, buffers.iter().map(|bytes| bytes.len()))?;
        let (stream, start) = (self.stream()?, Instant::now());
        let on_device = buffers.iter().map(|bytes| self.allocate(bytes.len()));
        let on_device = on_device.collect::<Result<Vec<_>>>()?;
        let addresses: Vec<_> = on_device.iter().map(DeviceBuffer::address).collect();
        let overlay = launcher.lay_fields(buffers, &addresses)?;
        let mut run = || {
            on_device.iter().zip(&*buffers).try_for_each(|(to, bytes)| stream.upload(to, bytes))?;
            let upload = start.elapsed();
            let kernel = stream.time_laid(launcher, &on_device)?;
            stream.flush_prints()?;
            let mut pairs = on_device.iter().zip(&mut *buffers);
            let ((), download) =
                timed(|| pairs.try_for_each(|(buffer, bytes)| stream.download(buffer, bytes)))?;
            Ok(Timing { load: Duration::ZERO, upload, kernel, download })
        };
        let outcome = run();
        overlay.lift(buffers);
        outcome
    }
}

fn timed<T>(step: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    Ok((step()?, start.elapsed()))
}

fn default_timeout() -> Result<Duration> {
    std::env::var(TIMEOUT_VARIABLE).map_or(Ok(DEFAULT_TIMEOUT), |text| parse_timeout(&text))
}

fn parse_timeout(text: &str) -> Result<Duration> {
    match text.trim().parse::<f64>() {
        _ if text.is_empty() => Ok(DEFAULT_TIMEOUT),
        Ok(seconds) if seconds > 0.0 => {
            Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        }
        _ => {
            let message = format!("`{TIMEOUT_VARIABLE}` is `{text}`, which isn't a time to wait");
            Err(mismatch(message, "set it to a number of seconds above 0, or to `inf`"))
        }
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor) = self.properties().capability;
        write!(f, "Gpu({}, sm_{major}{minor})", self.name())
    }
}

#[test]
fn timeouts_are_seconds_above_zero() {
    assert_eq!(parse_timeout("0.25").unwrap(), Duration::from_millis(250));
    assert_eq!(parse_timeout("inf").unwrap(), Duration::MAX);
    for text in ["0", "-1", "nan", "5s"] {
        assert_eq!(
            parse_timeout(text).unwrap_err().code(),
            smalti_diag::codes::GPU_ARGUMENT_MISMATCH
        );
    }
}
