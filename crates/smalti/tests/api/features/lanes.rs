use super::{counting_inputs, matrix, outputs};
use crate::support::{compile, pedantic, simulate};
use smalti::transform::{MemRefTransformExt, Swizzle, Tile};
use smalti::{Builder, Kernel, Kind, Layout, Scalar, WarpMapOptions};

/// Each warp reads a row that another wrote, and then the whole thread reads what the warps wrote.
fn exchange(k: &Builder, options: WarpMapOptions) {
    let (x, rows, turned) = (k.input::<f32>("x", [4, 32]), k.smem([4, 32]), k.smem([4, 32]));
    rows.store(x.load());
    k.warp_map_with(options, |warp| turned.at(warp).store(rows.at(3 - warp).load()));
    k.output("y", [32, 4]).store(turned.transpose([1, 0]).load());
}

#[test]
fn a_warp_map_is_clean_with_its_barriers_and_races_without() {
    let got = outputs(|k| exchange(k, WarpMapOptions::new()));
    assert_eq!(got, [matrix([32, 4], |j, i| (3 - i) * 32 + j)]);

    let racy = Kernel::build("racy", |k| exchange(k, WarpMapOptions::new().auto_barriers(false)));
    let racy = racy.unwrap();
    let error = pedantic(0).run(&compile(&racy), &[&counting_inputs(&racy)[0]]).unwrap_err();
    assert_eq!(error.code().kind(), Kind::Race, "{error}");
    assert_eq!(error.diagnostics()[0].span().unwrap().file(), file!());
}

#[test]
fn warps_copy_and_arrive_on_their_own() {
    let got = outputs(|k| {
        let (x, y) = (k.input::<f32>("x", [4, 64]), k.output("y", [4, 64]));
        let (rows, landed, done) = (k.smem([4, 64]), k.barriers(4, 1), k.barrier(4));
        k.warp_map(|warp| {
            k.copy_async(x.at(warp), rows.at(warp), landed.at(warp));
            landed.at(warp).wait();
            rows.at(warp).store(rows.at(warp).load() + warp.cast::<f32>());
            k.commit_smem();
            k.copy_out(rows.at(warp), y.at(3 - warp));
            done.arrive();
        });
        done.wait();
    });
    assert_eq!(got, [matrix([4, 64], |i, j| (3 - i) * 65 + j)]);
}

#[test]
fn each_layout_gives_each_lane_the_elements_that_it_documents() {
    let wgmma = |row: i64, column: i64| row % 64 / 16 * 32 + row % 8 * 4 + column % 8 / 2;
    let bits = [[1, 0], [2, 0], [4, 0], [8, 0], [0, 1], [0, 2], [0, 32]];
    type LaneOf<'a> = &'a dyn Fn(i64, i64) -> i64;
    let cases: [(Layout, LaneOf); 4] = [
        (Layout::WGMMA, &wgmma),
        (Layout::WGMMA_TRANSPOSED, &|i, j| wgmma(j, i)),
        (Layout::strided(4), &|i, j| (i * 64 + j) / 4 % 128),
        (Layout::lanes(bits), &|i, j| i % 16 + j % 4 * 16 + j / 32 * 64),
    ];
    for (layout, lane_of) in cases {
        let got = outputs(|k| {
            let x = k.input::<i32>("x", [64, 64]).load();
            let (tagged, count) =
                k.custom((x.in_layout(layout.clone()), k.constant(1000)), |lane, (own, scale)| {
                    let tagged = (own * scale + lane.index()).part_of([64, 64], layout.clone());
                    (tagged, k.constant(own.shape()[0] as i32))
                });
            k.output("y", [64, 64]).store(tagged);
            k.output("count", []).store(count);
        });
        let wanted = matrix([64, 64], |i, j| (i * 64 + j) * 1000 + lane_of(i, j));
        assert_eq!(got, [wanted, vec![32.0]], "{layout}");
    }
}

#[test]
fn vectors_line_up_with_an_accumulators_rows_and_columns() {
    let got = outputs(|k| {
        let rows = k.input::<i32>("rows", [64]).load().in_layout(Layout::WGMMA_ROW);
        let columns = k.input::<i32>("columns", [8]).load().in_layout(Layout::WGMMA_COLUMN);
        let all = k.iota([5], 0).in_layout(Layout::REPLICATED);
        let y = k.custom([rows, columns, all], |_, [rows, columns, all]| {
            let products = rows.broadcast([2, 2], [0]) * columns.broadcast([2, 2], [1]);
            (products.reshape([4]) + all.reduce_add([0])).part_of([64, 8], Layout::WGMMA)
        });
        k.output("y", [64, 8]).store(y.relayout(Layout::strided(2)));
    });
    assert_eq!(got, [matrix([64, 8], |i, j| i * j + 10)]);
}

#[test]
fn lanes_load_and_store_on_their_own() {
    let got = outputs(|k| {
        k.custom((k.input::<f32>("x", [128]), k.output("y", [128])), |lane, (x, y)| {
            y.at(127 - lane.index()).store(x.at(lane.index()).load());
        });
    });
    assert_eq!(got, [matrix([1, 128], |_, j| 127 - j)]);
}

#[test]
fn inline_ptx_sees_a_declared_layout() {
    let layout = Tile::new([8, 32]).then(Swizzle::new(128));
    let kernel = Kernel::build("peek", |k| {
        let tiles = k.smem::<u32>([8, 64]);
        tiles.store(k.input::<u32>("x", [8, 64]).load());
        let stored = k.custom(tiles.in_layout(&layout), |lane, tiles| {
            let text = "{ .reg .u32 at; mad.lo.u32 at, $5, 16, $4; ld.shared.v4.u32 {$0, $1, $2, $3}, [at]; }";
            let words: [Scalar<u32>; 4] = lane.ptx_version(8, 3).ptx(text, (tiles, lane.index()));
            k.concat(&words.map(|word| k.splat([1], word)), 0).part_of([512], Layout::strided(4))
        });
        k.output("y", [512]).store(stored);
    })
    .unwrap();
    let (compiled, inputs) = (compile(&kernel), counting_inputs(&kernel));
    assert!(compiled.ptx().contains(".version 8.3"));
    let stored = simulate(&compiled, &inputs, 0).unwrap()[0].to_f64();
    for at in 0..512 {
        let index = layout.transform_index(&[8, 64], &[at / 64, at % 64]).unwrap().unwrap();
        assert_eq!(stored[index[1] * 256 + index[2] * 32 + index[3]], at as f64);
    }
    assert!(kernel.evaluate(&[&inputs[0]]).unwrap_err().to_string().contains("PTX"));
}

#[test]
fn mistakes_in_a_custom_primitive_are_refused_at_their_lines() {
    let refused = |code: &str, marker: &str, body: &dyn Fn(&Builder)| {
        let error = Kernel::build("wrong", body).unwrap_err();
        let [only] = error.diagnostics() else { panic!("{error}") };
        let line = include_str!("lanes.rs").lines().nth(only.span().unwrap().line() as usize - 1);
        assert!(only.code().to_string() == code && line.unwrap().contains(marker), "{error}");
    };
    refused("E0318", "outer + 1", &|k| {
        let [outer] = k.grid([2]);
        k.custom((), |_, ()| {
            _ = outer + 1;
        });
    });
    refused("E0317", "k.custom", &|k| {
        k.custom((), |_, ()| k.iota([3], 0).part_of([128], Layout::strided(1)));
    });
    refused("E0321", "k.custom", &|k| {
        k.custom(k.iota([128], 0), |_, own| own.at(0));
    });
    refused("E0321", "k.custom", &|k| {
        k.custom((), |_, ()| k.iota([1], 0));
    });
    refused("E0322", "$1", &|k| {
        k.custom((), |lane, ()| {
            lane.ptx::<()>("nanosleep.u32 $1;", lane.index());
        });
    });
}
