//! The runtime and the stand-in each translate a map, and between them must not change it.

use crate::{refused, with_gpu};
use smalti_diag::{Result, Source, codes};
use smalti_launch::Launch;
use smalti_sim::{Module, Options};

/// Loads a box of `bytes` at column 128, and copies the 1024 bytes that it takes to `y`.
const PTX: &str = "
.version 8.6
.target sm_90
.address_size 64
.visible .entry dump(.param .align 64 .b8 map[128], .param .u32 bytes, .param .u64 y) {
    .shared .align 1024 .b8 tile[1024];
    .shared .align 8 .b64 bar;
    .reg .pred %p;
    .reg .b32 %r;
    .reg .b64 %a;
    ld.param.u32 %r, [bytes];
    mbarrier.init.shared.b64 [bar], 1;
    mbarrier.arrive.expect_tx.shared.b64 _, [bar], %r;
    cvta.param.u64 %a, map;
    cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes [tile], [%a, {128, 0}], [bar];
wait:
    mbarrier.try_wait.parity.shared.b64 %p, [bar], 0;
    @!%p bra wait;
    ld.param.u64 %a, [y];
    cp.async.bulk.global.shared::cta.bulk_group [%a], [tile], 1024;
    cp.async.bulk.commit_group;
    cp.async.bulk.wait_group 0;
}";

fn launch(keys: &str, bytes: u32) -> Launch {
    let text = format!(
        r#"{{"entry": "dump", "grid": [1], "block": [1], "buffers": {{
            "x": {{"dtype": "u8", "shape": [16, 192]}}, "y": {{"dtype": "u8", "shape": [1024]}}}},
        "params": [{{"tensor_map": {{"buffer": "x", "swizzle": 128, {keys}}}}},
            {{"i32": {bytes}}}, {{"buffer": "y"}}]}}"#
    );
    Launch::parse(&Source::new("launch.json", text)).unwrap()
}

fn tile<T>(run: impl FnOnce(&mut [&mut [u8]]) -> Result<T>) -> Result<Vec<u8>> {
    let (mut x, mut y): (Vec<u8>, _) =
        ((0..16 * 192).map(|it| (it % 251) as u8).collect(), vec![0; 1024]);
    run(&mut [&mut x, &mut y])?;
    Ok(y)
}

#[test]
fn a_map_moves_the_same_bytes_through_the_driver() {
    let module = Module::parse(&Source::new("dump.ptx", PTX)).unwrap();
    let cases = [
        (r#""box": [15, 128], "element_strides": [2, 1], "l2_promotion": 256"#, 1024),
        (r#""box": [8, 128], "atomicity": 32, "l2_promotion": 0"#, 1024),
        (r#""box": [8, 128], "atomicity": 64, "format": "b4x16""#, 1024),
        (r#""box": [8, 64], "format": "b4x16_p64""#, 512),
        (r#""box": [8, 96], "format": "b6x16_p32""#, 768),
    ];
    with_gpu(&[("CAPABILITY", "10.0")], |gpu, _| {
        for (keys, bytes) in cases {
            let launch = launch(keys, bytes);
            let want =
                tile(|buffers| smalti_sim::run(&module, &launch, buffers, &Options::default()));
            assert_eq!(
                tile(|buffers| gpu.run(PTX, &launch, buffers)).unwrap(),
                want.unwrap(),
                "{keys}"
            );
        }
    });
    with_gpu(&[], |gpu, _| {
        let outcome = tile(|buffers| gpu.run(PTX, &launch(cases[1].0, 1024), buffers));
        refused(outcome, codes::GPU_LACKS_FEATURE, "sm_100");
    });
}
