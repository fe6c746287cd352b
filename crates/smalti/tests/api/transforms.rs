//! Transforms: that what derives from `apply` agrees, with itself and with kernels.

use crate::support::{agree, compile, counting, run};
use proptest::prelude::*;
use smalti::transform::{
    CollapseLeading, Identity, MemRefTransform, MemRefTransformExt, Slice, Swizzle, Tile,
    Transpose, View,
};
use smalti::{DType, Kernel, Result, f16};
use smalti_examples::own_transform;

/// A transform that picks one operation which suits the view, by its seed.
#[derive(Clone, Copy, Debug)]
struct Random {
    seed: u64,
    swizzles: bool,
}

impl MemRefTransform for Random {
    fn apply(&self, view: View) -> Result<View> {
        let (mut rng, shape) = (fastrand::Rng::with_seed(self.seed), view.shape().to_vec());
        let rank = shape.len();
        let divisor = |rng: &mut fastrand::Rng, size: usize| {
            let divisors: Vec<_> = (1..=size).filter(|&side| size.is_multiple_of(side)).collect();
            rng.choice(divisors).unwrap()
        };
        match (rng.u8(0..8), &shape[..]) {
            (0, _) if rank <= 6 => {
                let tiled = &shape[rank - rng.usize(1..=rank.min(2))..];
                let tile: Vec<_> = tiled.iter().map(|&size| divisor(&mut rng, size)).collect();
                Tile::new(tile).apply(view)
            }
            (1, _) => {
                let mut order: Vec<_> = (0..rank).collect();
                rng.shuffle(&mut order);
                Transpose::new(order).apply(view)
            }
            (2, _) => {
                let start: Vec<_> = shape.iter().map(|size| rng.usize(0..=size / 2)).collect();
                let size = |(size, start)| rng.usize(1..=size - start);
                let sizes: Vec<_> = shape.iter().zip(&start).map(size).collect();
                Slice::new(sizes, start).apply(view)
            }
            (3, _) => view.stride(shape.iter().map(|_| rng.usize(1..4)).collect::<Vec<_>>()),
            (4, _) => CollapseLeading::new(rng.usize(1..=rank)).apply(view),
            (5, _) => {
                let count = shape.iter().product();
                let columns = divisor(&mut rng, count);
                view.reshape([count / columns, columns])
            }
            (_, &[.., rows, columns @ (8 | 16 | 32)]) if self.swizzles && rows % 8 == 0 => {
                Swizzle::new(columns * 4).apply(view)
            }
            _ => Identity.apply(view),
        }
    }
}

fn compositions() -> impl Strategy<Value = (Vec<usize>, Vec<Random>)> {
    let size = prop::sample::select(vec![1, 3, 6, 8, 8, 16, 16, 32]);
    let step = any::<u64>().prop_map(|seed| Random { seed, swizzles: true });
    (prop::collection::vec(size, 1..=3), prop::collection::vec(step, 1..=4))
}

/// Every index of `shape`, in row-major order.
fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |outer, &size| {
        outer
            .iter()
            .flat_map(|index| (0..size).map(move |at| [index, &[at][..]].concat()))
            .collect()
    })
}

fn offset(index: &[usize], strides: &[usize]) -> usize {
    index.iter().zip(strides).map(|(at, stride)| at * stride).sum()
}

/// The strides of a row-major array with `padding` after each row of each axis.
fn row_major(shape: &[usize], padding: usize) -> Vec<usize> {
    let stride =
        |axis: usize| shape[axis + 1..].iter().rfold(1, |inner, size| inner * size + padding);
    (0..shape.len()).map(stride).collect()
}

/// For each index of the view, the index of `shape` that `transform_index` takes there.
fn sources(transform: &dyn MemRefTransform, shape: &[usize]) -> Vec<Vec<usize>> {
    let moved =
        |index: Vec<usize>| Some((transform.transform_index(shape, &index).unwrap()?, index));
    let mut pairs: Vec<_> = indices(shape).into_iter().filter_map(moved).collect();
    pairs.sort();
    let (reached, sources): (Vec<_>, _) = pairs.into_iter().unzip();
    assert_eq!(
        reached,
        indices(&transform.transform_shape(shape).unwrap()),
        "each is reached once"
    );
    sources
}

/// What the evaluator reads through the transform from an array that counts, in either memory.
fn evaluated(
    transform: &dyn MemRefTransform,
    shape: &[usize],
    in_shared: bool,
) -> Result<Vec<f64>> {
    let kernel = Kernel::build("read", |k| {
        let mut x = k.input::<i32>("x", shape);
        if in_shared {
            let staged = k.smem(shape);
            staged.store(x.load());
            x = staged;
        }
        let view = x.transform(transform);
        let y = k.output("y", view.shape());
        if in_shared {
            return y.store(view.load());
        }
        let (buffer, landed) = (k.smem(view.shape()), k.barrier(1));
        k.copy_async(view, buffer, landed);
        landed.wait();
        y.store(buffer.load());
    })?;
    Ok(kernel.evaluate(&[&counting(DType::I32, shape)])?[0].to_f64())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, failure_persistence: None, ..Default::default() })]

    #[test]
    fn indices_fill_the_shape_and_follow_the_strides((shape, steps) in compositions(), padding in 0..2usize) {
        sources(&steps, &shape);
        let new_shape = steps.transform_shape(&shape).unwrap();
        prop_assert_eq!(&steps.transform_gmem_shape(&shape).unwrap(), &new_shape);

        let plain: Vec<_> = steps.iter().map(|&step| Random { swizzles: false, ..step }).collect();
        let strides = row_major(&shape, padding);
        let new_strides = steps.transform_strides(&shape, &strides).ok();
        prop_assert_eq!(&new_strides, &plain.transform_strides(&shape, &strides).ok());
        let Some(new_strides) = new_strides else {
            prop_assert!(steps.view_of(&shape).unwrap().to_string().contains("reshape"));
            return Ok(());
        };
        let sources = sources(&plain, &shape);
        let base = offset(&sources[0], &strides);
        for (index, source) in indices(&new_shape).iter().zip(&sources) {
            prop_assert_eq!(base + offset(index, &new_strides), offset(source, &strides));
        }
    }

    #[test]
    fn indices_are_what_the_evaluator_reads((shape, steps) in compositions(), in_shared: bool) {
        let strides = row_major(&shape, 0);
        let text = steps.view_of(&shape).unwrap().to_string();
        match evaluated(&steps, &shape, in_shared) {
            Ok(read) => {
                let sources = sources(&steps, &shape);
                let wanted: Vec<_> = sources.iter().map(|index| offset(index, &strides) as f64).collect();
                prop_assert_eq!(read, wanted, "{}", text);
            }
            // Only these two have rules in a kernel that the shape doesn't show.
            Err(error) => prop_assert!(
                error.code().to_string() == "E0320" && (text.contains("reshape") || text.contains("swizzle")),
                "{text}: {error}"
            ),
        }
    }

    #[test]
    fn a_batch_leaves_the_leading_axes_alone((shape, steps) in compositions()) {
        let inner = sources(&steps, &shape);
        let stage = |at: usize| inner.iter().map(move |index| [&[at, 0], &index[..]].concat());
        let wanted: Vec<_> = (0..2).flat_map(stage).collect();
        prop_assert_eq!(sources(&steps.batch(2), &[&[2, 1], &shape[..]].concat()), wanted);
    }
}

#[test]
fn swizzles_and_collapses_are_not_refused_where_they_apply() {
    for (shape, bytes) in [([2, 8, 8], 32), ([2, 8, 16], 64), ([2, 8, 32], 128)] {
        let transform = CollapseLeading::new(2).then(Swizzle::new(bytes));
        let position = |index: &Vec<usize>| offset(index, &row_major(&shape, 0)) as f64;
        let wanted: Vec<_> = sources(&transform, &shape).iter().map(position).collect();
        assert!(!wanted.is_sorted());
        assert_eq!(
            transform.transform_strides(&shape, &row_major(&shape, 0)).unwrap(),
            [shape[2], 1]
        );
        for in_shared in [false, true] {
            assert_eq!(evaluated(&transform, &shape, in_shared).unwrap(), wanted);
        }
    }
}

#[test]
fn a_users_transform_is_one_tma_instruction() {
    let compiled = compile(&own_transform::kernel().unwrap());
    assert!(compiled.fallbacks().is_empty(), "{:?}", compiled.fallbacks());
    assert_eq!(compiled.ptx().matches("cp.async.bulk.tensor").count(), 1);
    let (inputs, expected) = own_transform::data().unwrap();
    assert!(agree(&compiled, &inputs).unwrap()[0] == expected);
}

#[test]
fn a_transform_on_either_side_of_a_copy_and_as_a_layout_give_the_same_bytes() {
    let (shape, tiled) = ([16, 128], Tile::new([8, 64]).then(Swizzle::new(128)));
    let position = |index: &Vec<usize>| (offset(index, &[128, 1]) % 251) as f64;
    let wanted: Vec<_> = sources(&tiled, &shape).iter().map(position).collect();
    for place in ["source", "target", "layout"] {
        let kernel = Kernel::build("tiled", |k| {
            let (x, landed) = (k.input::<f16>("x", shape), k.barrier(1));
            let buffer = k.smem_with_layout([2, 2, 8, 64], &Identity);
            let (source, target) = match place {
                "source" => (x.transform(&tiled), buffer),
                "target" => (x.transform(&Tile::new([8, 64])), buffer.swizzle(128)),
                _ => (x, buffer.alias_with_layout(0, shape, &tiled)),
            };
            k.copy_async(source, target, landed);
            landed.wait();
            k.output("y", buffer.shape()).store(buffer.load());
        })
        .unwrap();
        assert_eq!(run(&kernel, &[counting(DType::F16, &shape)]), wanted, "{place}");
        assert!(compile(&kernel).fallbacks().is_empty(), "{place}");
    }
}

#[test]
fn a_tile_shrinks_to_a_short_axis_of_a_parameter() {
    let tile = Tile::new([8, 4]);
    assert_eq!(tile.transform_gmem_shape(&[3, 8]).unwrap(), [1, 2, 3, 4]);
    assert!(tile.transform_shape(&[3, 8]).is_err());
    let kernel = Kernel::build("short", |k| {
        let tiles = k.input::<f32>("x", [3, 8]).transform(&tile);
        k.output("y", [1, 1, 8, 4]).store(tiles.slice([1, 1, 8, 4], [0, 1, 0, 0]).load());
    });
    let element = |at: usize| if at < 12 { (at / 4 * 8 + 4 + at % 4) as f64 } else { 0.0 };
    let wanted: Vec<_> = (0..32).map(element).collect();
    assert_eq!(run(&kernel.unwrap(), &[counting(DType::F32, &[3, 8])]), wanted);
}

#[test]
fn what_does_not_apply_is_refused_at_the_users_line() {
    let split = own_transform::SplitHeads { heads: 5 };
    let cases: [(&dyn MemRefTransform, bool, &str, &str); 10] = [
        (&Tile::new([3, 3]), false, "E0320", "must divide"),
        (&Tile::new([0]), false, "E0320", "must divide"),
        (&Transpose::new([0, 0]), false, "E0320", "each of the 2 axes"),
        (&Slice::new([8, 8], [usize::MAX, 0]), false, "E0320", "must lie inside"),
        (&CollapseLeading::new(3), false, "E0320", "no axes 0..3"),
        (&Identity.batch(3), false, "E0320", "batched over 3"),
        (&split, false, "E0320", "split evenly"),
        (&Swizzle::new(64).then(Tile::new([8, 8])), false, "E0320", "that many bytes"),
        (&Slice::new([8, 8], [0, 0]), true, "E0321", "slice [8, 8] from [0, 0]"),
        (&Swizzle::new(128).then(Tile::new([8, 8])), true, "E0321", "must be its last step"),
    ];
    for (transform, is_layout, code, text) in cases {
        let error = Kernel::build("wrong", |k| {
            let view = match is_layout {
                true => k.smem_with_layout::<f16>([16, 64], transform),
                false => k.smem([16, 64]).transform(transform),
            };
            view.transform(&Identity).load();
        })
        .unwrap_err();
        let [only] = error.diagnostics() else { panic!("{error}") };
        assert!(only.code().to_string() == code && only.message().contains(text), "{error}");
        assert_eq!(only.span().unwrap().file(), file!());
    }
    assert!(Identity.transform_index(&[4], &[4]).is_err());
    assert!(Identity.transform_strides(&[4], &[usize::MAX]).is_err());
    assert!(Identity.transform_shape(&[1 << 30; 3]).is_err());
}
