//! What is done once, by the stand-in's count of calls.

use crate::kernels::case;
use crate::{ADD, add, with_gpu};
use smalti_cuda::{DeviceBuffer, Program};
use smalti_launch::{Launch, Param};
use std::sync::Arc;

fn count(calls: &[String], function: &str) -> usize {
    calls.iter().filter(|call| *call == function).count()
}

fn adder(step: i32) -> Arc<Program> {
    Arc::new(Program { ptx: ADD.into(), launch: add(1, step) })
}

#[test]
fn the_most_recent_programs_stay_loaded() {
    with_gpu(&[], |gpu, standin| {
        let run = |step: i32| {
            let mut data = [0; 4];
            gpu.run_loaded(&gpu.launcher(&adder(step)).unwrap(), &mut [&mut data]).unwrap();
            assert_eq!(data, step.to_le_bytes());
        };
        // Program 0 is used all along, and 1 only at the start.
        let calls = standin.calls_of(|| (1..100).flat_map(|step| [0, step]).for_each(run));
        assert_eq!(count(&calls, "cuModuleLoadDataEx"), 100);
        assert_eq!(count(&calls, "cuModuleUnload"), 100 - 64);
        assert_eq!(count(&standin.calls_of(|| run(1)), "cuModuleLoadDataEx"), 1);
    });
}

#[test]
fn programs_that_differ_in_the_sign_of_a_zero_are_kept_apart() {
    with_gpu(&[], |gpu, _| {
        for step in [0.0, -0.0_f32] {
            let (mut launch, mut data) = (add(1, 0), [0; 4]);
            launch.params[1] = Param::F32(step);
            let launcher = gpu.launcher(&Arc::new(Program { ptx: ADD.into(), launch })).unwrap();
            gpu.run_loaded(&launcher, &mut [&mut data]).unwrap();
            assert_eq!(data, step.to_le_bytes());
        }
    });
}

#[test]
fn a_launcher_opts_in_once() {
    let ptx = ADD.replace(".version 7.0\n.target sm_80", ".version 8.0\n.target sm_90");
    let launch = Launch { cluster: Some([16, 1, 1]), dynamic_shared_bytes: 64 << 10, ..add(16, 1) };
    with_gpu(&[], |gpu, standin| {
        let (stream, data) = (gpu.stream().unwrap(), [gpu.allocate(64).unwrap()]);
        let launcher = gpu.launcher(&Arc::new(Program { ptx, launch })).unwrap();
        let calls = standin.calls_of(|| stream.start(&launcher, &data).unwrap());
        assert_eq!(calls, ["cuCtxPushCurrent_v2", "cuLaunchKernelEx", "cuCtxPopCurrent_v2"]);
    });
}

#[test]
fn a_tensor_map_is_encoded_once_for_each_recent_address() {
    let (ptx, file) = case("cases/gluon_tma_rank1_sw0_f32");
    let maps = file.launch.params.iter().filter(|it| matches!(it, Param::TensorMap(_))).count();
    let program = Arc::new(Program { ptx, launch: file.launch });
    with_gpu(&[], |gpu, standin| {
        let (stream, launcher) = (gpu.stream().unwrap(), gpu.launcher(&program).unwrap());
        let upload = |bytes: &[u8]| {
            let buffer = gpu.allocate(bytes.len()).unwrap();
            stream.upload(&buffer, bytes).map(|()| buffer).unwrap()
        };
        let set = |_| file.buffers.iter().map(|tensor| upload(tensor.bytes())).collect();
        let sets: Vec<Vec<DeviceBuffer>> = (0..257).map(set).collect();
        let encodings = |sets: &[Vec<DeviceBuffer>]| {
            let start = || sets.iter().for_each(|set| stream.start(&launcher, set).unwrap());
            count(&standin.calls_of(start), "cuTensorMapEncodeTiled")
        };
        assert_eq!([encodings(&sets[..256]), encodings(&sets[..256])], [256 * maps, 0]);
        assert_eq!([encodings(&sets[256..]), encodings(&sets[..1])], [maps, maps]);
    });
}
