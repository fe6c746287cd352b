//! The CUDA platform, on the stand-in driver. Nothing here runs on a GPU.

use crate::xla::{Array, Call};
use crate::{call_of_scale, eight};
use smalti::library::Matmul;
use smalti::{DType, Device, Target, Tensor};
use smalti_cuda::{DeviceBuffer, Gpu, Stream};
use smalti_cuda_standin::Instance;
use smalti_xla::{Description, handle_on_cuda, prepare_on_cuda};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

/// The handler finds its driver by a variable, so the tests take turns with one.
static STANDIN: LazyLock<Mutex<Instance>> = LazyLock::new(|| {
    let standin = Instance::new(&[("GPUS", "2")]);
    // SAFETY: only Rust reads this process's environment, and it takes a lock to.
    unsafe { std::env::set_var("SMALTI_CUDA_DRIVER", standin.path()) };
    Mutex::new(standin)
});

const LAUNCH: [&str; 3] = ["cuCtxPushCurrent_v2", "cuLaunchKernel", "cuCtxPopCurrent_v2"];

/// What XLA would hold of one device.
pub struct Platform<'a> {
    pub standin: &'a Instance,
    pub gpu: Gpu,
    pub stream: Stream,
    pub ordinal: usize,
}

pub fn standin() -> MutexGuard<'static, Instance> {
    STANDIN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn on_gpu(ordinal: usize, test: impl FnOnce(&Platform)) {
    let standin = &*standin();
    let before = standin.broken_rules().len();
    test(&Platform::new(standin, ordinal));
    assert_eq!(standin.broken_rules()[before..], [""; 0]);
}

/// The same call, with PTX that no test has loaded.
pub fn unseen(mut call: Call) -> Call {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let comment = format!("// {}\\n.version", COUNT.fetch_add(1, Ordering::Relaxed));
    call.description = call.description.replacen(".version", &comment, 1);
    call
}

/// A matmul that uses tensor maps, on arrays of its own.
pub struct Product {
    pub call: Call,
    pub buffers: [DeviceBuffer; 3],
    pub expected: Vec<u8>,
}

impl Product {
    pub fn new(xla: &Platform, seed: u64) -> Product {
        let simulator = Device::simulator();
        let kernel = Matmul::new(DType::F16, [64; 3], &simulator).build().unwrap();
        let compiled = kernel.compile(Target::Sm90a).unwrap();
        assert!(compiled.launch_json().contains("tensor_map"));
        let [a, b] = [seed, seed + 1].map(|it| Tensor::random(DType::F16, &[64, 64], it).unwrap());
        let buffers = [a.bytes(), b.bytes(), &[0; 8192]].map(|bytes| xla.upload(bytes));
        let arrays = buffers.each_ref().map(|buffer| Array {
            dtype: DType::F16,
            shape: vec![64, 64],
            address: buffer.address(),
        });
        let call = Call {
            description: Description::new(&compiled).to_json(),
            digest: None,
            operands: arrays[..2].to_vec(),
            results: arrays[2..].to_vec(),
            stream: std::ptr::null_mut(),
            ordinal: 0,
        };
        let expected = simulator.run(&compiled, &[&a, &b]).unwrap().outputs[0].bytes().to_vec();
        Product { call, buffers, expected }
    }
}

impl<'a> Platform<'a> {
    pub fn new(standin: &'a Instance, ordinal: usize) -> Platform<'a> {
        let gpu = Gpu::open(ordinal).unwrap();
        Platform { standin, stream: gpu.stream().unwrap(), gpu, ordinal }
    }

    pub fn prepare(&self, call: &Call) -> Result<(), String> {
        Call { ordinal: self.ordinal as i32, ..call.clone() }.prepare(prepare_on_cuda)
    }

    pub fn upload(&self, bytes: &[u8]) -> DeviceBuffer {
        let buffer = self.gpu.allocate(bytes.len()).unwrap();
        self.stream.upload(&buffer, bytes).unwrap();
        buffer
    }

    pub fn download(&self, buffer: &DeviceBuffer) -> Vec<u8> {
        let mut bytes = vec![0; buffer.size()];
        self.stream.download(buffer, &mut bytes).unwrap();
        bytes
    }

    pub fn run(&self, call: &Call) -> Result<(), String> {
        let (stream, ordinal) = (self.stream.as_raw(), self.ordinal as i32);
        // SAFETY: the tests allocate on this GPU, and wait for the stream before they free.
        unsafe { Call { stream, ordinal, ..call.clone() }.run(handle_on_cuda) }
    }
}

#[test]
fn each_device_runs_on_its_own_stream_and_updates_in_place() {
    for ordinal in [1, 0] {
        on_gpu(ordinal, |xla| {
            let buffers = [2.0, 0.0, 3.0].map(|value| xla.upload(&eight(value)));
            let call = call_of_scale(buffers.each_ref().map(DeviceBuffer::address));
            xla.run(&call).unwrap();
            xla.run(&call).unwrap();
            assert_eq!(buffers.each_ref().map(|it| xla.download(it)), [2.0, 8.0, 5.0].map(eight));
        });
    }
}

#[test]
fn after_the_prepare_stage_a_call_only_queues_the_kernel() {
    on_gpu(0, |xla| {
        let buffers = [2.0, 0.0, 3.0].map(|value| xla.upload(&eight(value)));
        let call = unseen(call_of_scale(buffers.each_ref().map(DeviceBuffer::address)));
        let prepare = || xla.standin.calls_of(|| xla.prepare(&call).unwrap());
        assert!(prepare().contains(&"cuModuleLoadDataEx".into()));
        assert_eq!(prepare(), [""; 0]);
        assert_eq!(xla.standin.calls_of(|| xla.run(&call).unwrap()), LAUNCH);
        assert_eq!(xla.download(&buffers[1]), eight(6.0));
    });
}

#[test]
fn a_known_digest_spares_reading_the_description() {
    on_gpu(0, |xla| {
        let buffers = [2.0, 0.0, 3.0].map(|value| xla.upload(&eight(value)));
        let call = call_of_scale(buffers.each_ref().map(DeviceBuffer::address));
        let call = Call { digest: Some("scale"), ..call };
        xla.prepare(&call).unwrap();
        let unreadable = Call { description: String::new(), ..call };
        xla.run(&unreadable).unwrap();
        assert_eq!(xla.download(&buffers[1]), eight(6.0));
        let unknown = Call { digest: Some("another"), ..unreadable };
        assert!(xla.run(&unknown).unwrap_err().contains("can't be read"));
    });
}

#[test]
fn tensor_maps_point_at_the_buffers_of_each_call_and_are_encoded_once() {
    on_gpu(0, |xla| {
        let products = [1, 3].map(|seed| Product::new(xla, seed));
        products.iter().for_each(|product| xla.run(&product.call).unwrap());
        for Product { call, buffers, expected } in &products {
            assert_eq!(xla.download(&buffers[2]), *expected);
            xla.stream.fill(&buffers[2], 0).unwrap();
            assert_eq!(xla.standin.calls_of(|| xla.run(call).unwrap()), LAUNCH);
            assert_eq!(xla.download(&buffers[2]), *expected);
        }
    });
}

#[test]
fn buffers_that_the_kernel_could_not_use_are_refused() {
    on_gpu(0, |xla| {
        let memory = xla.upload(&[0; 256]);
        let call = |offsets: [u64; 3]| call_of_scale(offsets.map(|it| memory.address() + it));
        let refusal = |call: &Call| xla.run(call).unwrap_err();
        assert!(refusal(&call([4, 64, 128])).contains("isn't aligned to 16 bytes"));
        assert!(refusal(&call([0, 64, 16])).contains("writes `s`, which shares memory with `x`"));
        let mut unaliased = call([0, 64, 128]);
        unaliased.results[1].address += 64;
        assert!(refusal(&unaliased).contains("`s` isn't aliased"));
        assert_eq!(xla.download(&memory), [0; 256]);
    });
}

#[test]
fn a_failure_of_the_driver_is_the_error_of_the_call() {
    on_gpu(0, |xla| {
        let buffers = [2.0, 0.0, 3.0].map(|value| xla.upload(&eight(value)));
        let call = unseen(call_of_scale(buffers.each_ref().map(DeviceBuffer::address)));
        xla.standin.set("FAIL", "cuModuleLoadDataEx=999");
        let outcome = xla.prepare(&call);
        xla.standin.set("FAIL", "");
        assert!(outcome.unwrap_err().starts_with("smalti: device\nerror[E08"));
        xla.run(&call).unwrap();
        assert_eq!(xla.download(&buffers[1]), eight(6.0));
    });
}

#[test]
fn a_gpu_refuses_to_go_past_faults() {
    on_gpu(0, |xla| {
        let mut call = call_of_scale([0; 3]);
        call.description = call.description.replace("\"keep_going\":false", "\"keep_going\":true");
        assert!(xla.prepare(&call).unwrap_err().contains("mean nothing on a GPU"));
    });
}
