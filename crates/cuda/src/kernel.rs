//! PTX that the driver has compiled, and the attributes that a launch must opt in to.

use crate::context::{Context, Current};
use crate::failure::{lacks_feature, mismatch};
use crate::lock::lock;
use crate::signature::Signature;
use crate::sys::{self, Handle, c_text, call};
use smalti_diag::Result;
use smalti_launch::Launch;
use std::ffi::{CString, c_int, c_uint};
use std::fmt;
use std::sync::{Arc, Mutex};

const LOG_BYTES: usize = 16 << 10;
/// Static and dynamic shared memory together, without the opt-in.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
const PORTABLE_CLUSTER_BLOCKS: u32 = 8;

/// A kernel that the driver has compiled for one GPU, from [`Gpu::load`](crate::Gpu::load).
#[derive(Clone)]
pub struct Kernel(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    module: Module,
    pub function: Handle,
    signature: Signature,
    registers: u32,
    max_threads: u32,
    static_shared_bytes: u32,
    /// The dynamic shared memory that it may be launched with. It only rises, so that one thread's
    /// launch can't undo another's opt-in.
    allowed_shared_bytes: Mutex<u32>,
}

struct Module {
    context: Arc<Context>,
    handle: Handle,
}

impl Kernel {
    pub(crate) fn load(context: &Arc<Context>, ptx: &str, entry: &str) -> Result<Kernel> {
        let signature = Signature::read(ptx, entry)?;
        let (driver, name) = (&context.driver, c_string(entry)?);
        let current = context.enter()?;
        let module = Module::compile(context, ptx, &signature, &current)?;
        let mut function = Handle::NULL;
        // SAFETY: the module is live, the name is a C string, and the pointer is to a local.
        unsafe { call!(driver, cuModuleGetFunction(&mut function, module.handle, name.as_ptr())) }?;
        let attribute = |attribute| -> Result<u32> {
            let mut value = 0;
            // SAFETY: the function is live, and the pointer is to a local.
            unsafe { call!(driver, cuFuncGetAttribute(&mut value, attribute, function)) }?;
            Ok(value.unsigned_abs())
        };
        let static_shared_bytes = attribute(sys::FUNC_SHARED_SIZE_BYTES)?;
        Ok(Kernel(Arc::new(Loaded {
            registers: attribute(sys::FUNC_NUM_REGS)?,
            max_threads: attribute(sys::FUNC_MAX_THREADS_PER_BLOCK)?,
            allowed_shared_bytes: Mutex::new(
                DEFAULT_SHARED_BYTES.saturating_sub(static_shared_bytes),
            ),
            module,
            function,
            signature,
            static_shared_bytes,
        })))
    }

    /// The kernel's name in the PTX.
    pub fn name(&self) -> &str {
        &self.0.signature.entry
    }

    /// The registers that the driver gave each thread.
    pub fn registers(&self) -> u32 {
        self.0.registers
    }
}

impl Loaded {
    pub fn context(&self) -> &Context {
        &self.module.context
    }

    pub fn has_grid_barrier(&self) -> bool {
        self.signature.has_grid_barrier
    }

    /// Checks that `launch` is one of this kernel. The driver would say only "invalid value".
    pub fn check(&self, launch: &Launch) -> Result<()> {
        let Signature { entry, param_sizes, block, cluster, .. } = &self.signature;
        let help = "use the launch that was made with this PTX";
        let differs = |what: &str, wanted: &dyn fmt::Debug, given: &dyn fmt::Debug| {
            Err(mismatch(
                format!("`{entry}` has {what} {wanted:?}, but the launch has {given:?}"),
                help,
            ))
        };
        let sizes: Vec<_> = launch.params.iter().map(|param| param.size()).collect();
        match (block, cluster.zip(launch.cluster)) {
            _ if launch.entry != *entry => differs("the name", entry, &launch.entry),
            _ if sizes != *param_sizes => differs("parameters of sizes", param_sizes, &sizes),
            (Some(block), _) if *block != launch.block => {
                differs("the block", block, &launch.block)
            }
            (_, Some((wanted, given))) if wanted != given => {
                differs("the cluster", &wanted, &given)
            }
            _ => self.check_threads(launch.block.iter().product()),
        }
    }

    fn check_threads(&self, threads: u32) -> Result<()> {
        let (entry, most) = (&self.signature.entry, self.max_threads);
        if threads > most {
            let message =
                format!("`{entry}` can have {most} threads a block on this GPU, not {threads}");
            return Err(lacks_feature(message, "use fewer threads, or fewer registers for each"));
        }
        Ok(())
    }

    /// Sets the attributes without which the driver refuses large shared memory and large clusters.
    pub fn opt_in(&self, launch: &Launch, current: &Current) -> Result<()> {
        let (dynamic, limit) =
            (launch.dynamic_shared_bytes, self.context().properties.shared_bytes_limit);
        let total = dynamic.saturating_add(self.static_shared_bytes);
        if total > limit {
            let message =
                format!("a block needs {total} bytes of shared memory, and this GPU has {limit}");
            return Err(lacks_feature(message, "use smaller tiles or fewer stages"));
        }
        let mut allowed = lock(&self.allowed_shared_bytes);
        if dynamic > *allowed {
            self.set(sys::FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic as c_int, current)?;
            *allowed = dynamic;
        }
        let cluster = launch.cluster.or(self.signature.cluster).unwrap_or([1; 3]);
        if cluster.into_iter().fold(1, u32::saturating_mul) > PORTABLE_CLUSTER_BLOCKS {
            self.set(sys::FUNC_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1, current)?;
        }
        Ok(())
    }

    fn set(&self, attribute: c_uint, value: c_int, _: &Current) -> Result<()> {
        // SAFETY: the function lives as long as its module.
        unsafe { call!(self.context().driver, cuFuncSetAttribute(self.function, attribute, value)) }
    }
}

impl Module {
    fn compile(
        context: &Arc<Context>,
        ptx: &str,
        signature: &Signature,
        _: &Current,
    ) -> Result<Module> {
        let image = c_string(ptx.trim_start_matches('\u{feff}'))?;
        let (mut handle, mut log) = (Handle::NULL, vec![0u8; LOG_BYTES + 1]);
        let mut options = [sys::JIT_ERROR_LOG_BUFFER, sys::JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        // A number is passed in place of the pointer, not behind it.
        let mut values = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(LOG_BYTES)];
        let load = context.driver.api.cuModuleLoadDataEx;
        // SAFETY: the image is a C string of text, both arrays have two entries, and the log is
        // longer than is claimed.
        let status = unsafe {
            load(&mut handle, image.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())
        };
        context.driver.api.check_compile(
            status,
            &c_text(&log),
            signature,
            context.properties.capability,
            context.driver.version(),
        )?;
        Ok(Module { context: context.clone(), handle })
    }
}

/// Control characters are refused, so that the driver can't take the text for a binary image.
fn c_string(text: &str) -> Result<CString> {
    let is_text = !text.bytes().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    let string = CString::new(text).ok().filter(|_| is_text);
    string.ok_or_else(|| mismatch("the PTX holds a control character", "give PTX as text"))
}

impl Drop for Module {
    fn drop(&mut self) {
        let handle = self.handle;
        // SAFETY: this is the only owner, as streams own what their work uses.
        self.context.release(move |api| unsafe { (api.cuModuleUnload)(handle) });
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({})", self.name())
    }
}
