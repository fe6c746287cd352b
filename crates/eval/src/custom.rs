//! Custom primitives, whose lanes run one after another.

use crate::element::Element;
use crate::machine::{Machine, Outcome};
use crate::thread::{Thread, Tile, WARPS};
use crate::view::coordinates;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{Form, Inst, Op, Type};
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

impl Machine<'_, '_, '_> {
    pub(crate) fn start_custom(&mut self, thread: &mut Thread, inst: Inst) {
        let kernel = self.kernel;
        let Op::Custom { arguments, results, .. } = kernel.op(inst) else {
            unreachable!("it is a `custom`")
        };
        let warps = thread.actor.warp.map_or(0..WARPS, |warp| warp..warp + 1);
        let lanes = Lanes {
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
        };
        self.next_lane(thread, inst, lanes);
    }

    /// Takes what the lane has returned. The diagnostic has no main place.
    pub(crate) fn end_lane(&mut self, thread: &mut Thread, inst: Inst, parts: &[Tile]) -> Outcome {
        let (Some(mut lanes), Some(lane)) = (thread.lanes.take(), thread.actor.lane.take()) else {
            unreachable!("a lane is running")
        };
        for (result, part) in parts.iter().enumerate() {
            for (&at, &element) in lanes.results[result][lane as usize].iter().zip(part.iter()) {
                let (first, earlier) = *lanes.returned[result][at].get_or_insert((lane, element));
                if earlier.bits == element.bits {
                    continue;
                }
                let array = self.kernel.array(self.kernel.results(inst)[result]);
                let what = match array.shape.is_empty() {
                    true => format!("result {result}"),
                    false => {
                        format!("element {:?} of result {result}", coordinates(&array.shape, at))
                    }
                };
                let [earlier, bits] =
                    [earlier, element].map(|it| crate::print::show(array.dtype, it.bits));
                let message = format!(
                    "lanes {first} and {lane} both hold {what}, but return {earlier} and {bits}"
                );
                return Err(Diagnostic::error(codes::EVAL_LANES_DISAGREE, message)
                    .with_help("return the same bits from both, or give the result a layout with an element for each lane"));
            }
        }
        self.next_lane(thread, inst, lanes);
        Ok(())
    }

    /// Starts the next lane, or defines the results.
    fn next_lane(&mut self, thread: &mut Thread, inst: Inst, mut lanes: Lanes) {
        let kernel = self.kernel;
        let Op::Custom { arguments, body, .. } = kernel.op(inst) else {
            unreachable!("it is a `custom`")
        };
        let Some(lane) = lanes.left.next() else {
            let element =
                |held: Option<(u32, Element)>| held.expect("some lane holds each element").1;
            let tiles =
                lanes.returned.into_iter().map(|tile| tile.into_iter().map(element).collect());
            return self.define_all(thread, kernel.results(inst), tiles.collect());
        };
        for ((argument, spread), &param) in
            arguments.iter().zip(&lanes.arguments).zip(kernel.region_params(*body))
        {
            if let Type::Tile(_) = kernel.ty(param) {
                let tile = thread.tile(argument.value);
                self.define(
                    thread,
                    param,
                    spread[lane as usize].iter().map(|&at| tile[at]).collect(),
                );
            } else {
                thread.set_view(param, thread.view(argument.value));
            }
        }
        (thread.actor.lane, thread.lanes) = (Some(lane), Some(lanes));
        thread.enter(*body, Some(inst));
    }
}
