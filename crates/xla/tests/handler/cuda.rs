//! The CUDA platform, on the stand-in driver. Nothing here runs on a GPU.

use crate::xla::{Array, Call};
use crate::{call_of_scale, eight};
use smalti::library::Matmul;
use smalti::{DType, Device, Target, Tensor};
use smalti_cuda::{DeviceBuffer, Gpu, Stream};
use smalti_cuda_standin::Instance;
use smalti_xla::{Description, handle_on_cuda};
use std::sync::{LazyLock, Mutex, PoisonError};

/// The handler finds its driver by a variable, so the tests take turns with one.
static STANDIN: LazyLock<Mutex<Instance>> = LazyLock::new(|| {
    let standin = Instance::new(&[("GPUS", "2")]);
    // SAFETY: only Rust reads this process's environment, and it takes a lock to.
    unsafe { std::env::set_var("SMALTI_CUDA_DRIVER", standin.path()) };
    Mutex::new(standin)
});

/// What XLA would hold of one device.
struct Platform<'a> {
    standin: &'a Instance,
    gpu: Gpu,
    stream: Stream,
    ordinal: usize,
}

fn on_gpu(ordinal: usize, test: impl FnOnce(&Platform)) {
    let standin = &*STANDIN.lock().unwrap_or_else(PoisonError::into_inner);
    let gpu = Gpu::open(ordinal).unwrap();
    test(&Platform { standin, stream: gpu.stream().unwrap(), gpu, ordinal });
    assert_eq!(standin.broken_rules(), [""; 0]);
}

impl Platform<'_> {
    fn upload(&self, bytes: &[u8]) -> DeviceBuffer {
        let buffer = self.gpu.allocate(bytes.len()).unwrap();
        self.stream.upload(&buffer, bytes).unwrap();
        buffer
    }

    fn download(&self, buffer: &DeviceBuffer) -> Vec<u8> {
        let mut bytes = vec![0; buffer.size()];
        self.stream.download(buffer, &mut bytes).unwrap();
        bytes
    }

    fn run(&self, call: &Call) -> Result<(), String> {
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
fn a_later_call_only_queues_the_kernel() {
    on_gpu(0, |xla| {
        let buffers = [2.0, 0.0, 0.0].map(|value| xla.upload(&eight(value)));
        let call = call_of_scale(buffers.each_ref().map(DeviceBuffer::address));
        xla.run(&call).unwrap();
        let unwanted = [
            "cuModuleLoadDataEx",
            "cuMemAlloc_v2",
            "cuMemcpyHtoDAsync_v2",
            "cuMemcpyDtoHAsync_v2",
            "cuStreamCreate",
            "cuStreamSynchronize",
            "cuEventRecord",
        ];
        for function in unwanted {
            xla.standin.set("FAIL", &format!("{function}=999"));
            let outcome = xla.run(&call);
            xla.standin.set("FAIL", "");
            outcome.unwrap();
        }
        assert_eq!(xla.download(&buffers[2]), eight(1.0 + unwanted.len() as f32));
    });
}

#[test]
fn tensor_maps_point_at_the_buffers_of_each_call() {
    let simulator = Device::simulator();
    let kernel = Matmul::new(DType::F16, [64; 3], &simulator).build().unwrap();
    let compiled = kernel.compile(Target::Sm90a).unwrap();
    assert!(compiled.launch_json().contains("tensor_map"));
    on_gpu(0, |xla| {
        let mut kept = Vec::new();
        for seed in [1, 3] {
            let [a, b] =
                [seed, seed + 1].map(|it| Tensor::random(DType::F16, &[64, 64], it).unwrap());
            let buffers = [a.bytes(), b.bytes(), &[0; 8192]].map(|bytes| xla.upload(bytes));
            let arrays = buffers.each_ref().map(|buffer| Array {
                dtype: DType::F16,
                shape: vec![64, 64],
                address: buffer.address(),
            });
            let call = Call {
                description: Description::new(&compiled).to_json(),
                operands: arrays[..2].to_vec(),
                results: arrays[2..].to_vec(),
                stream: std::ptr::null_mut(),
                ordinal: 0,
            };
            xla.run(&call).unwrap();
            let expected = simulator.run(&compiled, &[&a, &b]).unwrap().outputs;
            assert_eq!(xla.download(&buffers[2]), expected[0].bytes());
            kept.push(buffers);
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
        let mut call = call_of_scale(buffers.each_ref().map(DeviceBuffer::address));
        // No other test has loaded this text.
        call.description.push(' ');
        xla.standin.set("FAIL", "cuModuleLoadDataEx=999");
        let outcome = xla.run(&call);
        xla.standin.set("FAIL", "");
        assert!(outcome.unwrap_err().starts_with("smalti: device\nerror[E08"));
        xla.run(&call).unwrap();
        assert_eq!(xla.download(&buffers[1]), eight(6.0));
    });
}
