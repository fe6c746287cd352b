use super::{matrix, outputs};
use smalti::transform::Identity;
use smalti::{Access, Combine, CopyInOptions, CopyOutOptions, DType, Kernel, OutOfRange, i4};

#[test]
fn predicated_copies() {
    let got = outputs(|k| {
        let (x, y) = (k.input::<f32>("x", [4, 32]), k.zeroed::<f32>("y", [4, 32]));
        let ([i], buffer, landed) = (k.grid([4]), k.smem([32]), k.barrier(1));
        k.prefetch(x.at(i));
        k.copy_async_with(x.at(i), buffer, landed, CopyInOptions::new().when(i.lt(2)));
        k.copy_async_with(x.at(0), buffer, landed, CopyInOptions::new().when(i.ge(2)));
        landed.wait();
        k.copy_out_with(buffer, y.at(i), CopyOutOptions::new().when(i.ne(3)));
    });
    assert_eq!(got, [matrix([4, 32], |i, j| [j, 32 + j, j, 0][i as usize])]);
}

#[test]
fn copies_by_rows() {
    let got = outputs(|k| {
        let (x, y) = (k.input::<f32>("x", [20, 32]), k.zeroed::<f32>("y", [8, 32]));
        let (buffer, landed, rows) = (k.smem([8, 32]), k.barrier(1), k.iota([8], 0));
        landed.arrive_expect_tx(buffer.bytes());
        k.copy_async_with(x, buffer, landed, CopyInOptions::new().rows(rows * 3).bytes_only());
        landed.wait();
        k.copy_out_with(buffer, y, CopyOutOptions::new().rows(8 - rows));
    });
    assert_eq!(got, [matrix([8, 32], |i, j| if i < 2 { 0 } else { (8 - i) * 3 * 32 + j })]);
}

#[test]
fn reducing_copies() {
    let got = outputs(|k| {
        let x = k.input::<i32>("x", [3, 32]);
        let ([i], buffer, landed) = (k.grid([3]), k.smem([32]), k.barrier(1));
        k.copy_async(x.at(i), buffer, landed);
        landed.wait();
        for (name, how) in [("sum", Combine::Add), ("most", Combine::Max), ("odd", Combine::Xor)] {
            k.copy_out_with(buffer, k.zeroed(name, [32]), CopyOutOptions::new().reduce(how));
        }
    });
    let wanted = [|_, j| 96 + 3 * j, |_, j| 64 + j, |_, j| 96 + j];
    assert_eq!(got, wanted.map(|element: fn(i64, i64) -> i64| matrix([1, 32], element)));
}

#[test]
fn reshaped_and_strided_views() {
    let got = outputs(|k| {
        let view = k.input::<f32>("x", [512]).reshape([16, 32]).stride([2, 3]);
        k.output("y", [8, 11]).store(view.load());
    });
    assert_eq!(got, [matrix([8, 11], |i, j| 64 * i + 3 * j)]);
}

#[test]
fn windows() {
    let got = outputs(|k| {
        let (x, y, [i]) = (k.input::<f32>("x", [20, 32]), k.inout("y", [20, 32]), k.grid([3]));
        let (x, y) = (x.tile([8, 32], (i, 0)).window(), y.tile([8, 32], (i, 0)).window());
        y.store(x.load() * 2.0 + y.load());
    });
    assert_eq!(got, [matrix([20, 32], |i, j| 3 * (32 * i + j))]);
}

#[test]
fn aliases() {
    let got = outputs(|k| {
        let (x, arena) = (k.input::<u32>("x", [64]), k.smem::<u8>([512]));
        arena.alias_with_layout(256, [64], &Identity).store(x.load() * 0x10001_u32 + 7_u32);
        let halves = arena.alias_with_layout::<u16>(256, [64, 2], &Identity);
        k.output("y", [64, 2]).store(halves.load());
        let reused = arena.alias::<f32>(0, [128]);
        reused.store(k.iota([128], 0).cast());
        k.output("z", [64]).store(reused.slice([64], [3]).load());
    });
    assert_eq!(got, [matrix([64, 2], |i, j| i + 7 * (1 - j)), matrix([1, 64], |_, j| j + 3)]);
}

#[test]
fn gathers_from_references_and_tiles() {
    for from_tile in [false, true] {
        let got = outputs(|k| {
            let (x, near) = (k.input::<i32>("x", [4, 10]), k.iota([4, 16], 1) - 8);
            let cases = [
                (near * 3, OutOfRange::Fill(-1)),
                (near * 3, OutOfRange::FillWith(x.at(0).at(7).load())),
                (near * 3, OutOfRange::Clip),
                (near, OutOfRange::Promised),
            ];
            for (case, (indices, out_of_range)) in cases.into_iter().enumerate() {
                k.output(&format!("y{case}"), [4, 16]).store(match from_tile {
                    true => x.load().gather(indices, 1, out_of_range),
                    false => x.gather(indices, 1, out_of_range),
                });
            }
        });
        let wanted = |(scale, fill): (i64, Option<i64>)| {
            matrix([4, 16], |i, j| {
                let at = (j - 8) * scale + if j < 8 { 10 } else { 0 };
                fill.filter(|_| !(0..10).contains(&at)).unwrap_or(10 * i + at.clamp(0, 9))
            })
        };
        assert_eq!(got, [(3, Some(-1)), (3, Some(7)), (3, None), (1, None)].map(wanted));
    }
}

#[test]
fn scatter() {
    let got = outputs(|k| {
        let x = k.input::<f32>("x", [4, 8]).load();
        k.zeroed("y", [6, 8]).scatter(k.iota([4, 8], 0) * 2, 0, x + 1.0);
    });
    assert_eq!(got, [matrix([6, 8], |i, j| if i % 2 == 0 { 4 * i + j + 1 } else { 0 })]);
}

#[test]
fn four_bits() {
    let got = outputs(|k| {
        let (packed, y) = (k.smem::<i4>([4, 64]), k.output::<i4>("y", [4, 64]));
        assert_eq!((packed.bytes(), k.smem::<i4>([3, 2]).bytes()), (128, 3));
        packed.store(k.iota([4, 64], 1).cast());
        y.store(packed.load() + i4::new(1).unwrap());
    });
    assert_eq!(got, [matrix([4, 64], |_, j| (j + 9) % 16 - 8)]);
}

#[test]
fn a_zeroed_parameter_is_an_output_and_no_input() {
    let kernel = Kernel::build("count", |k| _ = k.zeroed::<i32>("n", [])).unwrap();
    let access: Vec<_> = kernel.outputs().map(|param| param.access).collect();
    assert_eq!((kernel.inputs().count(), access), (0, vec![Access::Zeroed]));
}

#[test]
fn a_wrong_input_gets_advice_that_works_for_narrow_types() {
    let kernel =
        Kernel::parse("k", "kernel k(in a: f8e4m3, in b: f8e5m2, in c: i4[2]) {}").unwrap();
    for (param, advice) in kernel.inputs().zip(["float8_e4m3fn", "float8_e5m2", "from_slice"]) {
        let error = param.check(DType::F32, &param.shape).unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    }
}
