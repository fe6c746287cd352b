#![allow(unsafe_code)]

use crate::{ADD, add, open, refused, with_gpu};
use smalti_cuda::{DeviceBuffer, Gpu, Stream};
use smalti_diag::codes;

fn counter(gpu: &Gpu, stream: &Stream, start: u32) -> [DeviceBuffer; 1] {
    let buffer = gpu.allocate(4).unwrap();
    stream.upload(&buffer, &start.to_le_bytes()).unwrap();
    [buffer]
}

fn read(stream: &Stream, [buffer]: &[DeviceBuffer; 1]) -> u32 {
    let mut bytes = [0; 4];
    stream.download(buffer, &mut bytes).unwrap();
    u32::from_le_bytes(bytes)
}

#[test]
fn launches_are_queued_until_something_waits() {
    with_gpu(&[], |gpu, _| {
        let (stream, other) = (gpu.stream().unwrap(), gpu.stream().unwrap());
        let (kernel, data) = (gpu.load(ADD, "add").unwrap(), counter(&gpu, &stream, 100));
        let start = stream.record().unwrap();
        stream.launch(&kernel, &add(1, 20), &data).unwrap();
        stream.launch(&kernel, &add(1, 3), &data).unwrap();
        let end = stream.record().unwrap();
        assert_eq!(read(&other, &data), 100);
        end.since(&start).unwrap();
        assert_eq!(read(&other, &data), 123);
    });
}

#[test]
fn handles_may_be_dropped_in_any_order() {
    with_gpu(&[], |gpu, standin| {
        let stream = gpu.stream().unwrap();
        let (kept, dropped) = (counter(&gpu, &stream, 1), counter(&gpu, &stream, 1));
        let kernel = gpu.load(ADD, "add").unwrap();
        stream.launch(&kernel, &add(1, 1), &dropped).unwrap();
        stream.launch(&kernel, &add(1, 1), &kept).unwrap();
        drop((gpu, kernel, dropped));
        drop(stream);
        // Opening the GPU again gives the same context.
        assert_eq!(read(&open(standin).unwrap().stream().unwrap(), &kept), 2);
    });
}

#[test]
fn the_callers_streams_and_pointers_are_used_and_left_alone() {
    with_gpu(&[], |gpu, _| {
        let owner = gpu.stream().unwrap();
        let (kernel, data) = (gpu.load(ADD, "add").unwrap(), counter(&gpu, &owner, 5));
        // SAFETY: the stream, the kernel and the memory all outlive the work.
        unsafe {
            let stream = gpu.stream_from_raw(owner.as_raw());
            let launcher = kernel.launcher(&add(1, 2)).unwrap();
            stream.launch_raw(&launcher, &[data[0].address()]).unwrap();
            refused(
                stream.launch_raw(&launcher, &[]),
                codes::GPU_ARGUMENT_MISMATCH,
                "0 were given",
            );
        }
        // SAFETY: the default stream is always live.
        let default = unsafe { gpu.stream_from_raw(std::ptr::null_mut()) };
        assert_eq!(read(&default, &data), 5);
        assert_eq!(read(&owner, &data), 7);
    });
}

#[test]
fn threads_share_a_stream_and_a_kernel() {
    with_gpu(&[], |gpu, _| {
        let stream = gpu.stream().unwrap();
        let (kernel, data) = (gpu.load(ADD, "add").unwrap(), counter(&gpu, &stream, 0));
        let launcher = kernel.launcher(&add(1, 1)).unwrap();
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| stream.time(&launcher, &data).unwrap());
            }
        });
        assert_eq!(read(&stream, &data), 8);
    });
}

#[test]
fn handles_of_another_gpu_are_refused() {
    with_gpu(&[("GPUS", "2")], |gpu, _| {
        let second = gpu.driver().open(1).unwrap();
        let (stream, other) = (gpu.stream().unwrap(), second.stream().unwrap());
        let (kernel, data) = (gpu.load(ADD, "add").unwrap(), counter(&second, &other, 0));
        let code = codes::GPU_ARGUMENT_MISMATCH;
        refused(stream.launch(&kernel, &add(1, 1), &data), code, "the buffer and");
        refused(other.launch(&kernel, &add(1, 1), &data), code, "the kernel and");
        refused(stream.upload(&data[0], &[0; 4]), code, "different GPUs");
        refused(stream.record().unwrap().since(&other.record().unwrap()), code, "events");
    });
}

#[test]
fn the_stand_in_catches_a_misuse_through_the_c_interface() {
    let standin = smalti_cuda_standin::Instance::new(&[]);
    let gpu = open(&standin).unwrap();
    let stream = gpu.stream().unwrap();
    let (kernel, data) = (gpu.load(ADD, "add").unwrap(), counter(&gpu, &stream, 0));
    // SAFETY: the memory is freed too early, which the stand-in reports instead of doing.
    unsafe { stream.launch_raw(&kernel.launcher(&add(1, 1)).unwrap(), &[data[0].address()]) }
        .unwrap();
    drop(data);
    drop((stream, kernel, gpu));
    let want = [
        "cuMemFree_v2: work that uses the memory must complete first",
        "cuDevicePrimaryCtxRelease_v2: 1 objects leaked",
    ];
    assert_eq!(standin.broken_rules(), want);
}
