use crate::{ADD, add, open, refused, with_gpu};
use smalti_cuda::Gpu;
use smalti_cuda_standin::Instance;
use smalti_diag::{Result, codes};
use smalti_launch::{Buffer, LaunchFile, Param};
use smalti_tensor::{DType, Tensor};
use std::path::Path;

/// Another compiler's kernel, with results from NumPy.
pub fn case(name: &str) -> (String, LaunchFile) {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../corpus").join(name);
    (
        std::fs::read_to_string(dir.join("kernel.ptx")).unwrap(),
        LaunchFile::load(dir.join("launch.json")).unwrap(),
    )
}

pub fn run(gpu: &Gpu, (ptx, file): &(String, LaunchFile)) -> Result<()> {
    let mut results = file.buffers.clone();
    assert!(file.check(&results).is_err(), "the case would pass without running");
    gpu.run(ptx, &file.launch, &mut results.iter_mut().map(Tensor::bytes_mut).collect::<Vec<_>>())?;
    file.check(&results)
}

#[test]
fn the_gpu_describes_itself() {
    with_gpu(&[("CAPABILITY", "8.6"), ("MULTIPROCESSORS", "84"), ("VERSION", "12.4")], |gpu, _| {
        assert!(gpu.name().contains("stand-in"));
        let it = gpu.properties();
        assert_eq!((it.capability, gpu.driver().version()), ((8, 6), (12, 4)));
        assert_eq!((it.multiprocessors, it.shared_bytes_limit), (84, 99 << 10));
    });
}

#[test]
fn other_compilers_kernels_give_their_results() {
    let names = [
        "samples/matmul_tma_sw32_sm90",
        "samples/matmul_tma_sw128_sm90",
        "samples/elementwise_sm80",
        "samples/cuda_transpose_sm80",
        "cases/gluon_tma_rank1_sw0_f32",
        "cases/gluon_tma_rank3_sw64_f32",
        "cases/gluon_tma_rank4_sw128_u8",
        "cases/gluon_tma_rank5_sw32_i32",
        "cases/gluon_multicast_sm90",
        "cases/cuda_all_ranks_multicast_sm90",
        "cases/triton_tma_nan_fill_f16",
        "cases/triton_tma_tf32",
        "cases/gluon_im2col_rank3_sw0",
        "cases/gluon_im2col_rank5_sw64",
        "cases/cuda_im2col_stores_sm90",
        "cases/cuda_grid_scan_sm80",
    ];
    with_gpu(&[], |gpu, _| {
        for name in names {
            run(&gpu, &case(name)).unwrap_or_else(|error| panic!("{name}: {error}"));
        }
    });
}

#[test]
fn a_launch_is_cooperative_if_it_says_so_or_its_kernel_needs_it() {
    let (ptx, file) = case("cases/cuda_grid_scan_sm80");
    let with = |cooperative, blocks| {
        let mut file = file.clone();
        (file.launch.cooperative, file.launch.grid[0]) = (cooperative, blocks);
        (ptx.clone(), file)
    };
    with_gpu(&[("MULTIPROCESSORS", "1")], |gpu, _| {
        run(&gpu, &with(None, 4)).unwrap();
        refused(run(&gpu, &with(Some(true), 33)), codes::GPU_LACKS_FEATURE, "resident");
    });
    let standin = Instance::new(&[]);
    refused(run(&open(&standin).unwrap(), &with(Some(false), 4)), codes::GPU_FAULT, "faulted");
}

/// A reduction's arithmetic comes from nothing but the type that the driver is given.
#[test]
fn reductions_get_their_element_types() {
    with_gpu(&[], |gpu, _| {
        let wide = ["0_i32", "32_u32", "32_i64", "32_u64", "32_f32"];
        let wide = wide.map(|it| format!("reduce_rank2_sw{it}"));
        let narrow = ["f16", "bf16"].map(|it| format!("reductions_{it}"));
        for name in wide.iter().chain(&narrow) {
            let case = case(&format!("cases/gluon_tma_{name}"));
            run(&gpu, &case).unwrap_or_else(|error| panic!("{name}: {error}"));
        }
    });
}

#[test]
fn strides_may_come_in_any_order() {
    // The input's outer dimensions change places in memory, and the map's strides undo that.
    let (ptx, mut file) = case("cases/gluon_tma_rank3_sw64_f32");
    let rows: Vec<_> = file.buffers[0].bytes().chunks(64).collect();
    let bytes = (0..14).flat_map(|at| rows[at % 2 * 7 + at / 2]).copied().collect();
    file.buffers[0] = Tensor::from_bytes(DType::F32, &[2, 7, 16], bytes).unwrap();
    let Param::TensorMap(map) = &mut file.launch.params[0] else { panic!("it starts with a map") };
    map.strides = vec![16, 32, 1];
    with_gpu(&[], |gpu, _| run(&gpu, &(ptx, file)).unwrap());
}

#[test]
fn packed_elements_move_as_bytes() {
    let (ptx, mut file) = case("cases/gluon_tma_rank4_sw128_u8");
    let shape = vec![2 * file.buffers[0].len()];
    let bytes = file.buffers[0].bytes().to_vec();
    file.buffers[0] = Tensor::from_bytes(DType::U4, &shape, bytes).unwrap();
    file.launch.buffers[0] = Buffer { name: "x".into(), dtype: DType::U4, shape };
    with_gpu(&[], |gpu, _| run(&gpu, &(ptx, file)).unwrap());
}

#[test]
fn small_tensor_maps_are_corrected_on_older_drivers() {
    let (ptx, file) = case("samples/matmul_tma_sw32_sm90");
    let case = (ptx.replace(".version 9.4", ".version 8.7"), file);
    with_gpu(&[("VERSION", "12.8")], |gpu, _| run(&gpu, &case).unwrap());
}

#[test]
fn a_tensor_map_may_view_part_of_its_buffer() {
    // The first matrix moves 48 bytes into its buffer, and each row gets 16 bytes of padding.
    let (ptx, mut file) = case("samples/matmul_tma_sw32_sm90");
    let rows = file.buffers[0].bytes().chunks(2 * 112).flat_map(|row| [row, &[0xff; 16]].concat());
    let bytes: Vec<u8> = [0xff; 48].into_iter().chain(rows).collect();
    file.buffers[0] = Tensor::from_slice(&[bytes.len()], &bytes).unwrap();
    file.launch.buffers[0] =
        Buffer { name: "a".into(), dtype: DType::U8, shape: vec![bytes.len()] };
    let Param::TensorMap(map) = &mut file.launch.params[0] else { panic!("it starts with a map") };
    (map.offset, map.strides[0]) = (48, 120);
    with_gpu(&[], |gpu, _| run(&gpu, &(ptx, file)).unwrap());
}

#[test]
fn offsets_odd_scalars_and_empty_buffers_arrive() {
    let ptx = "
        .version 7.0
        .target sm_80
        .address_size 64
        .visible .entry add(.param .u64 out, .param .u16 a, .param .align 4 .b8 b[12], .param .u64 empty) {
            .reg .b16 %h;
            .reg .b32 %r;
            .reg .b64 %out;
            ld.param.u64 %out, [out];
            ld.param.u16 %h, [a];
            ld.param.u32 %r, [b+8];
            st.global.u16 [%out], %h;
            st.global.u32 [%out+2], %r;
            ret;
        }";
    let mut launch = add(2, 0);
    launch.grid = [1; 3];
    launch.buffers.push(Buffer { name: "empty".into(), dtype: DType::F32, shape: vec![0, 4] });
    launch.params = vec![
        Param::Buffer { buffer: 0, offset: 2 },
        Param::Bytes(vec![20, 21]),
        Param::Bytes((0..12).collect()),
        Param::Buffer { buffer: 1, offset: 0 },
    ];
    with_gpu(&[], |gpu, _| {
        let mut out = [1; 8];
        gpu.run(ptx, &launch, &mut [&mut out, &mut []]).unwrap();
        assert_eq!(out, [1, 1, 20, 21, 8, 9, 10, 11]);
    });
}

#[test]
fn shared_memory_is_opted_in_up_to_the_limit() {
    let ptx = ADD.replace(".reg .b32", ".shared .b8 fixed[1024];\n.reg .b32");
    with_gpu(&[("CAPABILITY", "8.9")], |gpu, _| {
        let (kernel, stream) = (gpu.load(&ptx, "add").unwrap(), gpu.stream().unwrap());
        let buffers = [gpu.allocate(4).unwrap()];
        let launch = |dynamic_shared_bytes| {
            stream.launch(
                &kernel,
                &smalti_launch::Launch { dynamic_shared_bytes, ..add(1, 1) },
                &buffers,
            )
        };
        for bytes in [47 << 10, (47 << 10) + 1, 98 << 10, 60 << 10, 98 << 10] {
            launch(bytes).unwrap();
        }
        refused(launch((98 << 10) + 1), codes::GPU_LACKS_FEATURE, "this GPU has 101376");
        stream.synchronize().unwrap();
    });
}

#[test]
fn clusters_have_the_launchs_shape() {
    let ptx = ADD
        .replace(".version 7.0\n.target sm_80", ".version 8.0\n.target sm_90")
        .replace("ld.param.u32 %r0, [step]", "mov.u32 %r0, %cluster_ctaid.x");
    with_gpu(&[], |gpu, _| {
        for size in [2, 16] {
            let launch = smalti_launch::Launch { cluster: Some([size, 1, 1]), ..add(16, 0) };
            let mut data = Tensor::zeros(DType::U32, &[16]).unwrap();
            gpu.run(&ptx, &launch, &mut [data.bytes_mut()]).unwrap();
            assert_eq!(
                data.to_vec::<u32>().unwrap(),
                (0..16).map(|block| block % size).collect::<Vec<_>>()
            );
        }
    });
}
