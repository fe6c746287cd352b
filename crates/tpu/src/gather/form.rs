//! Chooses the cheapest way to do a gather on a TPU.
//!
//! The source is cut into parts along the axis: single positions across registers, and whole
//! registers within them. Each part gives a candidate for every element of the result, and selects
//! choose among the candidates. A transpose first may make the parts fewer.

use crate::build::{at_least_matrix, resized};
use crate::target::{Direction, registers};
use smalti_ir::{Shape, limits};

// In tenths of a bundle for each register. They are fitted to the bundle counts in docs/tpu.md.
const SELECT: u64 = 4;
const INTEGER_OPERATION: u64 = 2;
const SUBLANE_GATHER: u64 = 7;
const LANE_GATHER: u64 = 40;
const TRANSPOSE: u64 = 32;

/// Parts that each round of a loop takes.
const PARTS_IN_A_ROUND: u32 = 8;
/// The most candidates, counted in registers, and the most parts, that are computed without a loop.
const MOST_CANDIDATES: u64 = 8192;
const MOST_PARTS: u32 = 64;

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) struct Form {
    /// Where the axis lies while it is gathered along.
    pub direction: Direction,
    /// Whether it changes places with another axis to get there.
    pub is_transposed: bool,
    pub parts: u32,
    /// How many positions each round takes, if it is a loop.
    pub span: Option<u32>,
}

impl Form {
    /// For `count` indices along `axis` of a source of `shape`.
    pub fn cheapest(shape: &[u32], count: u32, axis: usize) -> Form {
        let source = at_least_matrix(shape);
        let axis = axis + source.len() - shape.len();
        let (own, result) = (Direction::of(axis, source.len()), resized(&source, axis, count));
        let cost = |&direction: &Direction| {
            let order = exchange(source.len(), axis, direction);
            let moved =
                |shape: &[u32]| order.iter().map(|&from| shape[from as usize]).collect::<Shape>();
            let parts = source[axis].div_ceil(direction.extent());
            let each = match direction {
                Direction::Leading => 0,
                Direction::Sublanes => SUBLANE_GATHER,
                Direction::Lanes => LANE_GATHER,
            };
            let choosing = u64::from(parts - 1) * SELECT
                + u64::from(chain_tests(parts).min(tree_tests(parts))) * INTEGER_OPERATION;
            let moves = [&source, &result, &result]
                .map(|shape| registers(shape).max(registers(&moved(shape))));
            let moving = if direction == own { 0 } else { TRANSPOSE * moves.iter().sum::<u64>() };
            registers(&moved(&result)) * (u64::from(parts) * each + choosing) + moving
        };
        // What one instruction can do is never worth a transpose.
        let others = if source[axis] > own.extent() {
            &[Direction::Sublanes, Direction::Lanes][..]
        } else {
            &[]
        };
        let direction = *[own]
            .iter()
            .chain(others)
            .min_by_key(|direction| cost(direction))
            .expect("there is one");

        let (size, parts) = (source[axis], source[axis].div_ceil(direction.extent()));
        let elements = |size: u32| {
            resized(&source, axis, size).iter().map(|&size| u64::from(size)).product::<u64>()
        };
        let fits = |size: u32| elements(size) <= limits::ANY_TILE_ELEMENTS.into();
        // A round's first position is aligned in memory, for elements of any width.
        let mut span =
            (PARTS_IN_A_ROUND * direction.extent()).max(own.extent_for(smalti_tensor::DType::I4));
        while !fits(span.min(size)) {
            span /= 2;
        }
        let is_long = parts > MOST_PARTS || u64::from(parts) * registers(&result) > MOST_CANDIDATES;
        let loops = is_long && size / span >= 2 || !fits(size);
        Form { direction, is_transposed: direction != own, parts, span: loops.then_some(span) }
    }

    /// What it uses, unless that is what the hardware has.
    pub fn describe(self) -> Option<&'static str> {
        Some(match (self.direction, self.is_transposed, self.span) {
            (Direction::Leading, _, Some(_)) => "a loop of selects",
            (_, false, Some(_)) => "a loop of gathers within registers",
            (_, true, Some(_)) => "transposes, and a loop of gathers within registers",
            (_, true, None) => "transposes, and gathers within registers",
            _ if self.parts == 1 => return None,
            (Direction::Leading, ..) if prefers_chain(self.parts) => "a chain of selects",
            (Direction::Leading, ..) => "a tree of selects",
            _ => "a gather within each register, and selects",
        })
    }
}

/// The order of axes that puts `axis` in `direction`. It is its own inverse.
pub(super) fn exchange(rank: usize, axis: usize, direction: Direction) -> Shape {
    let mut order: Shape = (0..rank as u32).collect();
    match direction {
        Direction::Leading => {}
        Direction::Sublanes => order.swap(axis, rank - 2),
        Direction::Lanes => order.swap(axis, rank - 1),
    }
    order
}

pub(super) fn prefers_chain(parts: u32) -> bool {
    chain_tests(parts) < tree_tests(parts)
}

/// A comparison for each part but the first.
fn chain_tests(parts: u32) -> u32 {
    parts - 1
}

/// A mask and a comparison for each bit.
fn tree_tests(parts: u32) -> u32 {
    2 * parts.next_power_of_two().ilog2()
}

#[test]
fn it_chooses_the_form_with_the_fewest_known_bundles() {
    let form = |shape: &[u32], axis: usize| Form::cheapest(shape, shape[axis], axis).describe();
    assert_eq!(form(&[8, 128], 0), None);
    assert_eq!(form(&[1000, 128], 1), None);
    assert_eq!(form(&[4, 2, 8, 128], 0), Some("a chain of selects"));
    assert_eq!(form(&[16, 2, 8, 128], 0), Some("a tree of selects"));
    assert_eq!(form(&[3, 5, 7, 100], 0), Some("a chain of selects"));
    assert_eq!(form(&[8, 512], 1), Some("a gather within each register, and selects"));
    assert_eq!(form(&[64, 128], 0), Some("a gather within each register, and selects"));
}
