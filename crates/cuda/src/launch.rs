use crate::context::Current;
use crate::failure::{lacks_feature, lacks_function, mismatch};
use crate::kernel::Loaded;
use crate::sys::{self, Handle, call};
use crate::tensor_map;
use smalti_diag::Result;
use smalti_launch::{Launch, Param};
use std::ffi::c_void;
use std::ptr::null_mut;

/// A launch that is checked and encoded, so that starting it is one call to the driver.
pub(crate) struct Prepared<'a> {
    kernel: &'a Loaded,
    launch: &'a Launch,
    cluster: Option<[u32; 3]>,
    arguments: Vec<Argument>,
}

/// A parameter's value, aligned for its type.
enum Argument {
    Words(Vec<u64>),
    TensorMap(Box<sys::TensorMap>),
}

impl<'a> Prepared<'a> {
    pub fn new(
        kernel: &'a Loaded,
        launch: &'a Launch,
        addresses: &[u64],
        current: &Current,
    ) -> Result<Self> {
        launch.validate()?;
        check_count(launch, addresses.len())?;
        kernel.check(launch)?;
        let context = kernel.context();
        let cluster = match launch.cluster {
            cluster if context.capability >= (9, 0) => cluster,
            None | Some([1, 1, 1]) => None,
            Some(_) => {
                let message = format!("clusters need sm_90 or later, which {} isn't", context.name);
                return Err(lacks_feature(
                    message,
                    "compile for this GPU, or run on the simulator",
                ));
            }
        };
        kernel.opt_in(launch, current)?;
        let argument = |param: &Param| {
            Ok(match param {
                Param::Buffer { buffer, offset } => {
                    words(&addresses[*buffer].wrapping_add(*offset).to_le_bytes())
                }
                Param::I32(value) => words(&value.to_le_bytes()),
                Param::I64(value) => words(&value.to_le_bytes()),
                Param::F32(value) => words(&value.to_le_bytes()),
                Param::Null => words(&[0; 8]),
                Param::Bytes(bytes) => words(bytes),
                Param::TensorMap(map) => Argument::TensorMap(Box::new(tensor_map::encode(
                    context,
                    map,
                    addresses[map.buffer],
                    current,
                )?)),
            })
        };
        let arguments = launch.params.iter().map(argument).collect::<Result<_>>()?;
        Ok(Prepared { kernel, launch, cluster, arguments })
    }

    /// # Safety
    /// `stream` must be live and in the kernel's context. The kernel and its buffers must stay
    /// alive until it has run.
    pub unsafe fn start(&mut self, stream: Handle, _: &Current) -> Result<()> {
        let mut pointers: Vec<*mut c_void> =
            self.arguments.iter_mut().map(Argument::pointer).collect();
        let params = if pointers.is_empty() { null_mut() } else { pointers.as_mut_ptr() };
        let (driver, function) = (&self.kernel.context().driver, self.kernel.function);
        let &Launch { grid, block, dynamic_shared_bytes: shared_bytes, .. } = self.launch;
        let Some(cluster) = self.cluster else {
            let ([gx, gy, gz], [bx, by, bz]) = (grid, block);
            // SAFETY: there is a value of the declared size for each parameter, which the driver
            // copies before it returns. The caller vouches for the rest.
            return unsafe {
                call!(
                    driver,
                    cuLaunchKernel(
                        function,
                        gx,
                        gy,
                        gz,
                        bx,
                        by,
                        bz,
                        shared_bytes,
                        stream,
                        params,
                        null_mut()
                    )
                )
            };
        };
        let launch = driver
            .api
            .cuLaunchKernelEx
            .ok_or_else(|| lacks_function("cuLaunchKernelEx", "11.8"))?;
        let id = sys::LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        let mut attribute = sys::LaunchAttribute { id, padding: 0, value: [0; 16] };
        attribute.value[..3].copy_from_slice(&cluster);
        let attributes = &raw mut attribute;
        let config =
            sys::LaunchConfig { grid, block, shared_bytes, stream, attributes, attribute_count: 1 };
        // SAFETY: as above, and the configuration points to one attribute.
        driver.check("cuLaunchKernelEx", unsafe { launch(&config, function, params, null_mut()) })
    }
}

impl Argument {
    fn pointer(&mut self) -> *mut c_void {
        match self {
            Argument::Words(words) => words.as_mut_ptr().cast(),
            Argument::TensorMap(map) => map.0.as_mut_ptr().cast(),
        }
    }
}

fn words(bytes: &[u8]) -> Argument {
    Argument::Words(bytes.chunks(8).map(smalti_tensor::number::read_raw).collect())
}

fn check_count(launch: &Launch, given: usize) -> Result<()> {
    let wanted = launch.buffers.len();
    if given != wanted {
        let message = format!("the launch has {wanted} buffers, but {given} were given");
        return Err(mismatch(message, "give one for each of the launch's buffers, in order"));
    }
    Ok(())
}

/// Checks that there is memory of the right size for each of the launch's buffers.
pub(crate) fn check_sizes(
    launch: &Launch,
    sizes: impl ExactSizeIterator<Item = usize>,
) -> Result<()> {
    check_count(launch, sizes.len())?;
    for (buffer, size) in launch.buffers.iter().zip(sizes) {
        if buffer.size() != size as u64 {
            let message =
                format!("`{}` takes {} bytes, but {size} were given", buffer.name, buffer.size());
            return Err(mismatch(
                message,
                format!("give an array of {}{:?}", buffer.dtype, buffer.shape),
            ));
        }
    }
    Ok(())
}
