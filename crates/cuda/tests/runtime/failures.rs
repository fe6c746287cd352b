use crate::kernels::{case, run};
use crate::{ADD, add, open, refused, with_gpu};
use smalti_cuda::{Driver, is_unavailable};
use smalti_cuda_standin::Instance;
use smalti_diag::codes::*;
use smalti_launch::{Launch, Param};
use std::time::Duration;

#[test]
fn a_missing_driver_or_gpu_is_told_from_other_failures() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("text.so"), "not a library").unwrap();
    let with = |name, value| open(&Instance::new(&[(name, value)])).map(drop);
    let cases = [
        (Driver::load_from(dir.path().join("absent.so")).map(drop), NO_DRIVER, "absent.so"),
        (Driver::load_from(dir.path().join("text.so")).map(drop), NO_DRIVER, "text.so"),
        (with("FAIL", "cuInit=34"), NO_DRIVER, "stub"),
        (with("GPUS", "0"), NO_GPU, "CUDA_ERROR_NO_DEVICE"),
        (with("FAIL", "cuInit=803"), NO_GPU, "reboot"),
        (with("FAIL", "cuDevicePrimaryCtxRetain=46"), NO_GPU, "other programs"),
        (with("FAIL", "cuDeviceGetName=999"), DRIVER_CALL_FAILED, "cuDeviceGetName"),
    ];
    for (result, code, words) in cases {
        assert_eq!(is_unavailable(result.as_ref().unwrap_err()), code != DRIVER_CALL_FAILED);
        refused(result, code, words);
    }
    with_gpu(&[], |gpu, _| refused(gpu.driver().open(1), NO_GPU, "no GPU 1"));
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
fn a_library_that_is_no_driver_is_refused() {
    refused(Driver::load_from("libm.so.6"), NO_DRIVER, "no function `cuInit`");
}

#[test]
fn ptx_that_the_driver_refuses_is_explained() {
    with_gpu(&[("VERSION", "12.2"), ("CAPABILITY", "8.6")], |gpu, _| {
        let load = |from, to| gpu.load(&ADD.replace(from, to), "add");
        refused(load("7.0", "8.3"), DRIVER_TOO_OLD, "CUDA 12.2 is too old for PTX 8.3");
        refused(
            load("sm_80", "sm_90a"),
            GPU_LACKS_FEATURE,
            "sm_90a can't run on this GPU, which is sm_86",
        );
        refused(load("add.u32", "frobnicate.u32"), DRIVER_REJECTED_PTX, "frobnicate");
        refused(load("ret;", "ret;\0"), GPU_ARGUMENT_MISMATCH, "control character");
        refused(gpu.load(ADD, "ad"), GPU_ARGUMENT_MISMATCH, "did you mean `add`?");
    });
}

#[test]
fn a_launch_that_does_not_fit_never_reaches_the_driver() {
    type Change = fn(&mut Launch);
    let cases: [(Change, _, _); 6] = [
        (|l| l.params.truncate(1), GPU_ARGUMENT_MISMATCH, "sizes [8, 4], but the launch has [8]"),
        (|l| l.params[1] = Param::I64(1), GPU_ARGUMENT_MISMATCH, "has [8, 8]"),
        (|l| l.block[0] = 32, GPU_ARGUMENT_MISMATCH, "the block [1, 1, 1]"),
        (|l| l.buffers[0].shape[0] = 3, GPU_ARGUMENT_MISMATCH, "12 bytes, but 8"),
        (|l| l.grid[0] = 0, INVALID_LAUNCH, "0 blocks"),
        (|l| l.cluster = Some([2, 1, 1]), GPU_LACKS_FEATURE, "clusters need sm_90"),
    ];
    with_gpu(&[("CAPABILITY", "8.0")], |gpu, _| {
        for (change, code, words) in cases {
            let mut launch = add(2, 1);
            change(&mut launch);
            refused(gpu.run(ADD, &launch, &mut [&mut [0; 8]]), code, words);
        }
        let short = gpu.stream().unwrap().download(&gpu.allocate(8).unwrap(), &mut [0; 4]);
        refused(short, GPU_ARGUMENT_MISMATCH, "4 bytes on the host");
    });
}

#[test]
fn running_out_of_memory_leaves_the_gpu_usable() {
    with_gpu(&[("MEMORY", "10")], |gpu, _| {
        refused(gpu.run(ADD, &add(3, 1), &mut [&mut [0; 12]]), GPU_OUT_OF_MEMORY, "12 bytes");
        gpu.run(ADD, &add(2, 1), &mut [&mut [0; 8]]).unwrap();
    });
}

#[test]
fn a_failure_of_any_call_is_reported_and_leaks_nothing() {
    let functions = [
        "cuCtxPushCurrent_v2",
        "cuStreamCreate",
        "cuModuleLoadDataEx",
        "cuModuleGetFunction",
        "cuFuncGetAttribute",
        "cuMemAlloc_v2",
        "cuEventCreate",
        "cuEventRecord",
        "cuEventQuery",
        "cuMemcpyHtoDAsync_v2",
        "cuTensorMapEncodeTiled",
        "cuLaunchKernel",
        "cuEventElapsedTime",
        "cuMemcpyDtoHAsync_v2",
    ];
    let case = case("cases/gluon_tma_rank1_sw0_f32");
    with_gpu(&[], |gpu, standin| {
        for function in functions {
            standin.set("FAIL", &format!("{function}=999"));
            refused(run(&gpu, &case), DRIVER_CALL_FAILED, function);
            assert_eq!(standin.live_objects(), 1, "{function}");
        }
    });
}

#[test]
fn a_fault_is_reported_and_lasts() {
    let standin = Instance::new(&[]);
    let gpu = open(&standin).unwrap();
    let past_the_end = Launch { grid: [2, 1, 1], ..add(1, 1) };
    refused(
        gpu.run(ADD, &past_the_end, &mut [&mut [0; 4]]),
        GPU_FAULT,
        "CUDA_ERROR_ILLEGAL_ADDRESS",
    );
    refused(gpu.allocate(4), GPU_FAULT, "can't use again");
    assert_eq!(standin.broken_rules(), [""; 0]);
}

#[test]
fn a_deadlock_times_out_and_nothing_waits_for_it() {
    let standin = Instance::new(&[]);
    let gpu = open(&standin).unwrap();
    let (ptx, mut file) = case("samples/fault_expect_tx_too_large");
    let buffers = file.buffers.iter().map(|tensor| gpu.allocate(tensor.bytes().len()).unwrap());
    let buffers: Vec<_> = buffers.collect();
    let stream = gpu.clone().with_timeout(Duration::from_millis(300)).stream().unwrap();
    stream.launch(&gpu.load(&ptx, &file.launch.entry).unwrap(), &file.launch, &buffers).unwrap();
    refused(stream.download(&buffers[0], file.buffers[0].bytes_mut()), GPU_TIMEOUT, "within 300ms");
    refused(open(&standin).unwrap().allocate(4), GPU_TIMEOUT, "still running");
    drop((stream, buffers, gpu));
    assert_eq!(standin.broken_rules(), [""; 0]);
}

#[test]
fn the_gpu_is_usable_again_when_a_slow_kernel_ends() {
    with_gpu(&[], |gpu, standin| {
        let (kernel, data) = (gpu.load(ADD, "add").unwrap(), [gpu.allocate(4).unwrap()]);
        let patient = gpu.stream().unwrap();
        patient.upload(&data[0], &[0; 4]).unwrap();
        let hasty = gpu.clone().with_timeout(Duration::from_millis(10)).stream().unwrap();
        standin.set("HANG", "1");
        refused(hasty.time(&kernel.launcher(&add(1, 9)).unwrap(), &data), GPU_TIMEOUT, "10ms");
        standin.set("HANG", "0");
        let mut result = [0; 4];
        patient.download(&data[0], &mut result).unwrap();
        assert_eq!(result, [9, 0, 0, 0]);
    });
}
