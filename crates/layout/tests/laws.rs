use proptest::prelude::*;
use smalti_layout::{
    Axis, LANES, Linear, MemoryLayout, NamedLayout, Placement, RegisterLayout, Step, Transfer,
    coords,
};
use std::collections::HashSet;

fn positions(shape: &[u32]) -> Vec<Vec<u32>> {
    shape.iter().fold(vec![vec![]], |all, &size| {
        all.iter().flat_map(|p| (0..size).map(move |at| [&p[..], &[at]].concat())).collect()
    })
}

fn linear() -> impl Strategy<Value = Linear> {
    prop::collection::vec(0..64u32, 6..9).prop_map(Linear::from_iter)
}

fn register_layout() -> impl Strategy<Value = RegisterLayout> {
    let strided = (prop::collection::vec(1..26u32, 1..4), 0..4u32, any::<bool>()).prop_map(
        |(shape, vector, reversed)| {
            let mut order: Vec<_> = (0..shape.len()).collect();
            if reversed {
                order.reverse();
            }
            RegisterLayout::strided(&shape, &order, 1 << vector, 2, 7)
        },
    );
    let wgmma = (1..4u32, 1..26u32).prop_map(|(m, n)| RegisterLayout::wgmma([64 * m, 8 * n]));
    prop_oneof![strided, wgmma]
}

fn memory_layout() -> impl Strategy<Value = MemoryLayout> {
    (1..3u32, 1..4u32, 1..4u32, 0..4u32, 0..3u32).prop_flat_map(
        |(stages, rows, panels, span, bytes)| {
            let (span, bytes) = (16 << span, 1 << bytes);
            let shape = [stages, 8 * rows, panels * span / bytes];
            prop_oneof![
                Just(MemoryLayout::swizzled(&shape, bytes, span)),
                Just(MemoryLayout::panels(&shape, span / bytes)),
                Just(MemoryLayout::padded_rows(&shape, &[64, 1, 1])),
            ]
        },
    )
}

/// A shape of 16-bit elements, and steps that tile it, perhaps reorder the tiles, and perhaps swizzle.
fn declaration() -> impl Strategy<Value = (Vec<u32>, Vec<Step>)> {
    let order = Just(vec![0, 1, 2]).prop_shuffle();
    (1..4u32, 1..4u32, 1..4u32, 3..5u32, 3..7u32, order, any::<[bool; 2]>()).prop_map(
        |(stages, down, across, rows, columns, order, [turned, swizzled])| {
            let (rows, columns) = (1 << rows, 1 << columns);
            let inner = if turned { [4, 3] } else { [3, 4] };
            let mut steps = vec![
                Step::Tile(coords![rows, columns]),
                Step::Transpose(order.into_iter().chain(inner).collect()),
            ];
            let span = 2 * if turned { rows } else { columns };
            steps.extend((swizzled && span > 16).then_some(Step::Swizzle(span)));
            (vec![stages, down * rows, across * columns], steps)
        },
    )
}

/// Where the steps put an element, worked out one step at a time.
fn declared_offset(shape: &[u32], steps: &[Step], position: &[u32]) -> u64 {
    let (mut shape, mut at) = (shape.to_vec(), position.to_vec());
    for step in steps {
        at = match step {
            Step::Tile(tile) => {
                vec![at[0], at[1] / tile[0], at[2] / tile[1], at[1] % tile[0], at[2] % tile[1]]
            }
            Step::Transpose(order) => order.iter().map(|&axis| at[axis as usize]).collect(),
            Step::Swizzle(span) => {
                [&at[..4], &[at[4] ^ (at[3] * span / 128 % (span / 16) * 8)]].concat()
            }
            Step::Reshape(_) => unreachable!(),
        };
        shape = step.shape(&shape, Some(16)).unwrap().to_vec();
    }
    shape.iter().zip(at).fold(0, |offset, (&size, at)| offset * u64::from(size) + u64::from(at))
}

proptest! {
    #[test]
    fn a_declared_layout_is_its_steps((shape, steps) in declaration()) {
        let memory = MemoryLayout::declared(&shape, 16, &steps).unwrap();
        let unswizzled: Vec<_> = steps.iter().filter(|step| !matches!(step, Step::Swizzle(_))).cloned().collect();
        for position in positions(&shape).into_iter().step_by(7) {
            prop_assert_eq!(memory.offset(&position), declared_offset(&shape, &steps, &position));
            prop_assert_eq!(memory.unswizzled_offset(&position), declared_offset(&shape, &unswizzled, &position));
        }
    }

    #[test]
    fn rates_add_up_to_the_unswizzled_offset(memory in memory_layout()) {
        for position in positions(memory.layout().shape()).into_iter().step_by(5) {
            let part = |axis: usize| {
                memory.rates(axis).iter().rev().fold((position[axis], 0), |(left, sum), &(from, rate)| (left % from, sum + u64::from(left / from) * rate)).1
            };
            prop_assert_eq!((0..3).map(part).sum::<u64>(), memory.unswizzled_offset(&position));
        }
    }

    #[test]
    fn refining_keeps_each_part_in_its_lane_and_coarsening_undoes_it(layout in register_layout(), bits in 1..4u32) {
        let (parts, shape) = (1 << bits, layout.layout().shape());
        let fine = layout.refined(parts);
        prop_assert_eq!(fine.coarsened(parts).lane_bases(), layout.lane_bases());
        for position in positions(shape).into_iter().step_by(11) {
            let mut part = position.clone();
            part[shape.len() - 1] = position[shape.len() - 1] * parts + parts - 1;
            prop_assert_eq!(fine.holder(&part).0, layout.holder(&position).0);
        }
    }

    #[test]
    fn a_layout_is_the_one_that_its_lanes_name(layout in register_layout()) {
        if layout.is_padded() {
            return Ok(());
        }
        let named = NamedLayout::Lanes(layout.lane_bases().into()).resolve(layout.layout().shape()).unwrap();
        let in_order = |it: &RegisterLayout| it.registers_in_order().into_iter().map(|register| it.position(77, register)).collect::<Vec<_>>();
        prop_assert_eq!(in_order(&named), in_order(&layout));
    }

    #[test]
    fn composition_applies_one_map_after_the_other(f in linear(), g in linear(), x in 0..256u32) {
        prop_assert_eq!(f.then(&g).apply(x), g.apply(f.apply(x)));
    }

    #[test]
    fn a_map_has_a_right_inverse_exactly_when_it_is_onto(f in linear()) {
        let reached: HashSet<_> = (0..256).map(|x| f.apply(x)).collect();
        match f.right_inverse(6) {
            Some(g) => (0..64).try_for_each(|y| { prop_assert_eq!(f.apply(g.apply(y)), y); Ok(()) })?,
            None => prop_assert!(reached.len() < 64),
        }
    }

    #[test]
    fn shifts_compute_the_map(f in linear(), x in 0..256u32) {
        let term = |&(mask, shift): &(u32, i32)| (x & mask).rotate_left(shift.rem_euclid(32) as u32);
        prop_assert_eq!(f.shifts().iter().map(term).fold(0, |a, b| a ^ b), f.apply(x));
    }

    #[test]
    fn each_element_has_exactly_one_register(layout in register_layout()) {
        let shape = layout.layout().shape();
        let mut held = 0;
        for (lane, register) in (0..LANES).flat_map(|l| (0..layout.registers()).map(move |r| (l, r))) {
            let position = layout.position(lane, register);
            prop_assert_eq!(layout.holder(&position), (lane, register));
            let parts = layout.position(lane, 0).into_iter().zip(layout.position(0, register));
            prop_assert!(parts.map(|(a, b)| a + b).eq(position.iter().copied()));
            held += u32::from(position.iter().zip(shape).all(|(at, size)| at < size));
        }
        prop_assert_eq!(held, shape.iter().product::<u32>());
    }

    #[test]
    fn each_element_has_its_own_offset(memory in memory_layout()) {
        let mut seen = HashSet::new();
        for position in positions(memory.layout().shape()) {
            let offset = memory.offset(&position);
            prop_assert!(offset < memory.size() && seen.insert(offset));
            for axis in (0..3).filter(|&axis| position[axis] > 0) {
                let mut before = position.clone();
                before[axis] -= 1;
                if let Some(pitch) = memory.pitch(axis) {
                    prop_assert_eq!(memory.offset(&before) + pitch, offset);
                }
            }
        }
    }
}

/// The PTX manual's form of a swizzle: XOR bits 7 and up of a byte address into bits 4 and up.
#[test]
fn swizzles_match_the_address_formula() {
    for span in [16, 32, 64, 128] {
        let width = span / 2;
        let memory = MemoryLayout::swizzled(&[24, 3 * width], 2, span);
        for position in positions(&[24, 3 * width]) {
            let (row, column) = (position[0], position[1]);
            let plain = (column / width * 24 + row) * span + column % width * 2;
            let swizzled = plain ^ ((plain >> 7 & (span / 16 - 1)) << 4);
            assert_eq!(memory.offset(&position) * 2, swizzled.into(), "{span}: {position:?}");
        }
    }
}

#[test]
fn the_accumulator_layout_matches_the_fragment_formula() {
    let layout = RegisterLayout::wgmma([64, 192]);
    for (lane, d) in (0..LANES).flat_map(|lane| (0..96).map(move |d| (lane, d))) {
        let row = lane / 32 * 16 + lane % 32 / 4 + d / 2 % 2 * 8;
        let column = d / 4 * 8 + lane % 4 * 2 + d % 2;
        assert_eq!(layout.position(lane, d)[..], [row, column]);
    }
}

#[test]
fn transfers_follow_from_composing_the_layouts() {
    let transfer =
        |registers: &RegisterLayout, memory: &MemoryLayout, axes: [usize; 2], aligned| {
            let sizes = registers.layout().shape();
            let axes = [0, 1].map(|own| Axis { along: axes[own], scale: 1, size: sizes[own] });
            let place =
                Placement { memory, element_bytes: 2, axes: &axes, alignment: &[aligned; 2] };
            match Transfer::vector_or_matrix(registers, &place) {
                Transfer::Vector { width } => format!("v{width}"),
                Transfer::Matrix { count, transposed: false, .. } => format!("x{count}"),
                Transfer::Matrix { count, .. } => format!("x{count}.trans"),
            }
        };
    let (fragment, strided) =
        (RegisterLayout::wgmma([64, 64]), RegisterLayout::strided(&[64, 64], &[1, 0], 8, 2, 7));
    let swizzled = MemoryLayout::swizzled(&[128, 128], 2, 128);
    assert_eq!(transfer(&fragment, &swizzled, [0, 1], 64), "x4");
    assert_eq!(transfer(&fragment, &swizzled, [1, 0], 64), "x4.trans");
    assert_eq!(transfer(&fragment, &swizzled, [0, 1], 4), "v2");
    assert_eq!(transfer(&RegisterLayout::wgmma([64, 24]), &swizzled, [0, 1], 64), "x2");
    assert_eq!(transfer(&strided, &swizzled, [0, 1], 64), "v8");
    assert_eq!(transfer(&strided, &swizzled, [1, 0], 64), "v1");
    assert_eq!(transfer(&strided, &MemoryLayout::row_major(&[64, 100]), [0, 1], 64), "v4");
}
