use super::{matrix, outputs};
use crate::support::{compile, pedantic};
use smalti::{Builder, Element, Kernel, Ref, Tensor, Tile, f8e4m3, f8e5m2, f16};

#[test]
fn exact_maths_and_bits() {
    let got = outputs(|k| {
        let n = k.iota([16], 0);
        let x = (n - 8).cast::<f32>() * 0.75;
        let floats = [x.trunc(), x.sign(), x.copysign(-1.0), x % 2.0, x.mul_add(x, 1.0)];
        k.output("floats", [80]).store(k.concat(&floats, 0));
        k.output("counts", [32]).store(k.concat(&[n.count_ones(), n.leading_zeros()], 0));
        k.output("bytes", [64]).store(x.bitcast::<u8>());
        k.output("narrow", []).store(k.constant(f8e4m3::from_f32(-1.0)) * 1e9_f32);
    });
    let xs = || (0..16).map(|n| (n - 8) as f32 * 0.75);
    let sign = |x: f32| if x == 0.0 { x } else { x.signum() };
    let floats: [fn(f32) -> f32; 5] =
        [f32::trunc, sign, |x| -x.abs(), |x| x % 2.0, |x| x * x + 1.0];
    let counts = [u32::count_ones, u32::leading_zeros];
    let wanted: [Vec<f64>; 4] = [
        floats.iter().flat_map(|f| xs().map(f)).map(f64::from).collect(),
        counts.iter().flat_map(|f| (0..16).map(f)).map(f64::from).collect(),
        xs().flat_map(f32::to_le_bytes).map(f64::from).collect(),
        vec![-448.0],
    ];
    assert_eq!(got, wanted);
}

#[test]
fn approximate_maths() {
    let kernel = Kernel::build("maths", |k| {
        let x = k.input::<f32>("x", [1]).load();
        let all = [x.sin(), x.cos(), x.ln_1p(), x.exp_m1(), x.powf(2.5), x.atan2(-2.0), x.erf()];
        k.output("y", [7]).store(k.concat(&all, 0));
    });
    let (x, input) = (0.5_f64, Tensor::from_slice(&[1], &[0.5_f32]).unwrap());
    let wanted =
        [x.sin(), x.cos(), x.ln_1p(), x.exp_m1(), x.powf(2.5), x.atan2(-2.0), 0.5204998778];
    let run = pedantic(0).run(&compile(&kernel.unwrap()), &[&input]).unwrap();
    for (got, want) in run.outputs[0].to_f64().into_iter().zip(wanted) {
        assert!((got / want - 1.0).abs() < 3.0 * f64::from(f32::EPSILON), "{got} for {want}");
    }
}

#[test]
fn a_while_loop_tests_before_its_first_round() {
    let got = outputs(|k| {
        let [i] = k.grid([4]);
        let (_, tile) = k.while_loop(
            (i, k.iota([8], 0)),
            |(left, _)| left.gt(0),
            |(left, x)| (left - 1, x * 2),
        );
        k.output("y", [4, 8]).at(i).store(tile);
    });
    assert_eq!(got, [matrix([4, 8], |i, j| j << i)]);
}

/// Small numbers that every type holds, and that differ along both axes.
fn small<T: Element>(k: &Builder, shape: [usize; 2], least: i32) -> Tile<'_, T> {
    ((k.iota(shape, 0) * 3 + k.iota(shape, 1)) % 5 + least).cast()
}

/// The product of such a matrix from -2 and one from 0.
fn product([m, n, depth]: [usize; 3]) -> Vec<f64> {
    matrix([m, n], |i, j| {
        (0..depth as i64).map(|s| ((i * 3 + s) % 5 - 2) * ((s * 3 + j) % 5)).sum()
    })
}

#[test]
fn dots_of_any_size() {
    let got = outputs(|k| {
        let (a, b) = ([10, 21], [21, 12]);
        k.output("half", [10, 12]).store(small::<f16>(k, a, -2).dot(small(k, b, 0)));
        k.output("bytes", [10, 12]).store(small::<i8>(k, a, -2).dot(small::<u8>(k, b, 0)));
        k.output("single", [10, 12]).store(small(k, a, -2).dot_tf32(small(k, b, 0)));
    });
    assert_eq!(got, vec![product([10, 12, 21]); 3]);
}

/// Operands for a product of `[64, 24]`, with the depth along the rows of both allocations.
fn operands<A: Element, B: Element>(k: &Builder) -> (Ref<'_, A>, Ref<'_, B>) {
    let (a, b) = (k.smem([64, 64]), k.smem([24, 64]).transpose([1, 0]));
    a.store(small::<A>(k, [64, 64], -2));
    b.store(small::<B>(k, [64, 24], 0));
    k.commit_smem();
    (a, b)
}

#[test]
fn mmas_of_tf32_and_of_mixed_bytes() {
    let got = outputs(|k| {
        let (sum, (a, b)) = (k.accumulator::<f32>([64, 24]), operands(k));
        sum.mma_tf32(a, b);
        k.output("single", [64, 24]).store(sum.load());

        let (sum, (a, b)) = (k.accumulator([64, 24]), operands::<f8e4m3, f8e5m2>(k));
        sum.mma_mixed(a, b);
        k.output("floats", [64, 24]).store(sum.load());

        let (sum, (a, b)) = (k.accumulator([64, 24]), operands::<i8, u8>(k));
        sum.mma_mixed(a.load(), b);
        k.output("integers", [64, 24]).store(sum.load());
    });
    assert_eq!(got, vec![product([64, 24, 64]); 3]);
}

#[test]
fn printing() {
    let kernel = Kernel::build("talk", |k| {
        k.print("100% ready", ());
        k.print("{} {}", (k.iota([2], 0).cast::<f32>() + 0.5, k.constant(true)));
    })
    .unwrap();
    let simulated = pedantic(0).run(&compile(&kernel), &[]).unwrap().printed;
    let evaluated = smalti::internal::evaluate_with_report(&kernel, &[]).unwrap().1.printed;
    for printed in [simulated, evaluated] {
        let mut lines: Vec<_> = printed.lines().collect();
        lines[1..].sort();
        assert_eq!(lines, ["100% ready", "[0] 0.5 1", "[1] 1.5 1"]);
    }
}

#[test]
fn printing_positions_and_fixed_floats() {
    let kernel = Kernel::build("talk", |k| {
        k.print("{@} {f} {f} {f} {g}", (k.constant(7), k.constant(1e10f32), k.constant(f32::NAN)));
        let column = k.iota([1, 2], 1);
        k.print("{f} at {@} = {@} is {}", (column.cast::<f32>() - 0.25, column));
    })
    .unwrap();
    let simulated = pedantic(0).run(&compile(&kernel), &[]).unwrap().printed;
    let evaluated = smalti::internal::evaluate_with_report(&kernel, &[]).unwrap().1.printed;
    for printed in [simulated, evaluated] {
        let mut lines: Vec<_> = printed.lines().collect();
        lines.sort();
        let want = [
            "-0.250000 at [0, 0] = [0, 0] is 0",
            "0.750000 at [0, 1] = [0, 1] is 1",
            "[] 7 10000000000.000000 nan {g}",
        ];
        assert_eq!(lines, want);
    }
    let too_many =
        Kernel::build("talk", |k| k.print(&("{@}".repeat(16) + "{}"), k.iota([1, 2], 1)));
    assert!(too_many.unwrap_err().to_string().contains("has 33 numbers"));
}

#[test]
fn an_assertion_fails_if_one_element_does() {
    for limit in [200, 199] {
        let body = |k: &Builder| k.assert(k.iota([200], 0).lt(limit), "all are small");
        let kernel = Kernel::build("check", body).unwrap();
        for error in [pedantic(0).run(&compile(&kernel), &[]).err(), kernel.evaluate(&[]).err()] {
            let is_ours = |error: smalti::Error| {
                let fault = &error.diagnostics()[0];
                fault.message().contains("all are small") && fault.span().unwrap().file() == file!()
            };
            assert_eq!(error.map(is_ours), (limit == 199).then_some(true));
        }
    }
}
