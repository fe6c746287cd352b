//! A custom primitive's lanes, which run one after another: the elements that each is given, and
//! those that it returns.

use crate::element::Element;
use crate::show::show;
use crate::site::{Actor, Outcome, WARPS};
use crate::tile::{Tile, coordinates};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{Form, Inst, Kernel, Op};
use std::ops::Range;

const WARP_LANES: u32 = 32;

/// A custom primitive on its way through the lanes.
pub(crate) struct Lanes {
    /// Those that have yet to start.
    left: Range<u32>,
    arguments: Vec<Spread>,
    results: Vec<Spread>,
    /// For each element of each result, the first lane that returned it, and what it returned.
    returned: Vec<Vec<Option<(u32, Element)>>>,
}

/// For each lane, the row-major positions of its elements of a tile or a scalar.
type Spread = Vec<Vec<usize>>;

fn spread(shape: &[u32], form: &Form) -> Spread {
    let lanes = 0..WARPS * WARP_LANES;
    let Form::Registers(named) = form else { return lanes.map(|_| vec![0]).collect() };
    let layout = named.resolve(shape).expect("the verifier has resolved it");
    let registers = layout.registers_in_order();
    let position = |lane, register| {
        let at = layout.position(lane, register);
        shape.iter().zip(at).fold(0, |offset, (size, index)| offset * size + index) as usize
    };
    lanes.map(|lane| registers.iter().map(|&register| position(lane, register)).collect()).collect()
}

impl Lanes {
    pub fn new(kernel: &Kernel, inst: Inst, actor: Actor) -> Lanes {
        let Op::Custom { arguments, results, .. } = kernel.op(inst) else {
            unreachable!("it is a `custom`")
        };
        let warps = actor.warp.map_or(0..WARPS, |warp| warp..warp + 1);
        Lanes {
            left: warps.start * WARP_LANES..warps.end * WARP_LANES,
            arguments: arguments
                .iter()
                .map(|a| spread(kernel.ty(a.value).shape(), &a.form))
                .collect(),
            results: results.iter().map(|(array, form)| spread(&array.shape, form)).collect(),
            returned: results
                .iter()
                .map(|(array, _)| vec![None; array.elements() as usize])
                .collect(),
        }
    }

    pub fn next_lane(&mut self) -> Option<u32> {
        self.left.next()
    }

    /// A lane's elements of the `n`th argument.
    pub fn argument(&self, n: usize, lane: u32, whole: &[Element]) -> Tile {
        self.arguments[n][lane as usize].iter().map(|&at| whole[at]).collect()
    }

    /// Takes what a lane has returned. The diagnostic has no main place.
    pub fn accept(&mut self, kernel: &Kernel, inst: Inst, lane: u32, parts: &[Tile]) -> Outcome {
        for (result, part) in parts.iter().enumerate() {
            for (&at, &element) in self.results[result][lane as usize].iter().zip(part.iter()) {
                let (first, earlier) = *self.returned[result][at].get_or_insert((lane, element));
                if earlier.bits == element.bits {
                    continue;
                }
                let array = kernel.array(kernel.results(inst)[result]);
                let what = match array.shape.is_empty() {
                    true => format!("result {result}"),
                    false => {
                        format!("element {:?} of result {result}", coordinates(&array.shape, at))
                    }
                };
                let [earlier, bits] = [earlier, element].map(|it| show(array.dtype, it.bits));
                let message = format!(
                    "lanes {first} and {lane} both hold {what}, but return {earlier} and {bits}"
                );
                return Err(Diagnostic::error(codes::EVAL_LANES_DISAGREE, message)
                    .with_help("return the same bits from both, or give the result a layout with an element for each lane"));
            }
        }
        Ok(())
    }

    /// The whole results, once every lane has returned.
    pub fn into_results(self) -> Vec<Tile> {
        let whole = |held: Option<(u32, Element)>| held.expect("some lane holds each element").1;
        self.returned.into_iter().map(|tile| tile.into_iter().map(whole).collect()).collect()
    }
}
