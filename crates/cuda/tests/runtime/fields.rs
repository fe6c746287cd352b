//! Pointers and tensor maps in structures and buffers, on the stand-in and on the simulator alone.

use crate::{refused, with_gpu};
use smalti_diag::{Result, Source, codes};
use smalti_launch::Launch;
use smalti_sim::{Module, Options};

/// Each block adds up a word that it reaches in each of four ways, and two numbers. It stores the
/// sum through a pointer that it loads from the table, over which it then writes the sum too.
const PTX: &str = "
.version 8.3
.target sm_90a
.address_size 64
.visible .entry sum(.param .align 64 .b8 args[256]) {
    .shared .align 128 .b8 tile[256];
    .shared .align 8 .b64 bar;
    .reg .pred %p;
    .reg .b32 %r, %sum;
    .reg .b64 %a, %table;
    ld.param.u64 %table, [args+16];
    mbarrier.init.shared.b64 [bar], 1;
    mbarrier.arrive.expect_tx.shared.b64 _, [bar], 32;
    cvta.param.u64 %a, args;
    cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%a+128, {0}], [bar];
    fence.proxy.tensormap::generic.acquire.gpu [%table+64], 128;
    cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [tile+128], [%table+64, {0}], [bar];
wait:
    mbarrier.try_wait.parity.shared.b64 %p, [bar], 0;
    @!%p bra wait;
    ld.shared.u32 %sum, [tile];
    ld.shared.u32 %r, [tile+128];
    add.u32 %sum, %sum, %r;
    ld.param.u64 %a, [args];
    ld.global.u32 %r, [%a];
    add.u32 %sum, %sum, %r;
    ld.global.u64 %a, [%table];
    ld.global.u32 %r, [%a];
    add.u32 %sum, %sum, %r;
    ld.param.u32 %r, [args+8];
    add.u32 %sum, %sum, %r;
    ld.global.u32 %r, [%table+24];
    add.u32 %sum, %sum, %r;
    ld.global.u64 %a, [%table+8];
    st.global.u32 [%a], %sum;
    st.global.v2.u32 [%table+16], {%sum, 0};
}";

const LAUNCH: &str = r#"{"entry": "sum", "grid": [1], "block": [1],
 "buffers": {
  "table": {"dtype": "u32", "shape": [48], "fields": [
   {"at": 0, "buffer": "y", "offset": 4}, {"at": 8, "buffer": "out"}, {"at": 16, "buffer": "out"},
   {"at": 24, "i32": 1024},
   {"at": 64, "tensor_map": {"buffer": "y", "box": [4], "offset": 16, "shape": [4]}}]},
  "x": {"dtype": "u32", "shape": [8]},
  "y": {"dtype": "u32", "shape": [8]},
  "out": {"dtype": "u32", "shape": [1]}},
 "params": [{"struct": {"size": 256, "fields": [
  {"at": 0, "buffer": "x", "offset": 8},
  {"at": 8, "struct": {"size": 16, "fields": [{"at": 0, "i32": 512}, {"at": 8, "buffer": "table"}]}},
  {"at": 128, "tensor_map": {"buffer": "x", "box": [4]}}]}}]}"#;

fn launch() -> Launch {
    Launch::parse(&Source::new("launch.json", LAUNCH)).unwrap()
}

fn bytes(words: impl IntoIterator<Item = u32>) -> Vec<u8> {
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

fn check(run: impl FnOnce(&mut [&mut [u8]]) -> Result<()>) -> Result<()> {
    let (x, y) = (bytes([1, 0, 2, 0, 0, 0, 0, 0]), bytes([0, 4, 0, 0, 8, 0, 0, 0]));
    let mut buffers = [bytes([7; 48]), x, y, bytes([0])];
    run(&mut buffers.each_mut().map(Vec::as_mut_slice))?;
    let (sum, mut table) = (1 + 2 + 4 + 8 + 512 + 1024, [7; 48]);
    table[..7].copy_from_slice(&[4, 0, 0, 0, sum, 0, 1024]);
    table[16..].fill(0);
    assert_eq!((&buffers[3], &buffers[0]), (&bytes([sum]), &bytes(table)));
    Ok(())
}

fn simulate(launch: &Launch) -> Result<()> {
    let module = Module::parse(&Source::new("sum.ptx", PTX))?;
    check(|buffers| smalti_sim::run(&module, launch, buffers, &Options::default()).map(drop))
}

#[test]
fn fields_arrive_and_leave_no_address_behind() {
    simulate(&launch()).unwrap();
    with_gpu(&[], |gpu, _| check(|buffers| gpu.run(PTX, &launch(), buffers).map(drop)).unwrap());
}

#[test]
fn a_buffer_that_only_a_table_leads_to_is_checked_for_races() {
    let ptx = ".version 8.0 .target sm_90a .address_size 64
        .entry sum(.param .align 64 .b8 args[256]) {
            .reg .b64 %a;
            .reg .b32 %r;
            ld.param.u64 %a, [args+16];
            ld.global.u64 %a, [%a+8];
            mov.u32 %r, %ctaid.x;
            st.global.u32 [%a], %r;
        }";
    let module = Module::parse(&Source::new("sum.ptx", ptx)).unwrap();
    let launch = Launch { grid: [2, 1, 1], ..launch() };
    let run = |buffers: &mut [&mut [u8]]| {
        let outcome = smalti_sim::run(&module, &launch, buffers, &Options::default());
        assert_eq!(buffers[0][..24], bytes([4, 0, 0, 0, 0, 0]), "a fault leaves no address either");
        outcome.map(drop)
    };
    refused(check(run), codes::DATA_RACE, "`out`");
}

#[test]
fn a_stream_refuses_fields_in_buffers() {
    with_gpu(&[], |gpu, _| {
        let (kernel, launch) = (gpu.load(PTX, "sum").unwrap(), launch());
        let buffers = [192, 32, 32, 4].map(|size| gpu.allocate(size).unwrap());
        let outcome = gpu.stream().unwrap().launch(&kernel, &launch, &buffers);
        refused(outcome, codes::GPU_ARGUMENT_MISMATCH, "`table` has fields");
    });
}
