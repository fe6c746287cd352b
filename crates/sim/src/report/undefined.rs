//! Explains an undefined value that has come to matter.

use crate::Unwritten;
use crate::marks::{Cause, GlobalMarks, Mark};
use crate::setup::Setup;
use crate::words::{Place, Who, coordinates};
use smalti_diag::{Diagnostic, codes};

/// A fault where the value comes from.
fn at_origin(setup: &Setup, marks: &GlobalMarks, mark: Mark) -> Diagnostic {
    let Some(&(cause, who)) = mark.origin().and_then(|pc| marks.origins.get(&pc)) else {
        let error = Diagnostic::error(
            codes::EVAL_UNINITIALIZED,
            "the kernel uses a value that nothing wrote",
        );
        return error.with_help("write all memory before it is read");
    };
    let (name, code) = (setup.mnemonic(who.pc), codes::EVAL_UNINITIALIZED);
    let replace = "anything may lie there, even NaN: replace it with `select`, or in Pallas `jnp.where`, before computing with it";
    match cause {
        Cause::Unwritten(place, offset) => {
            let byte = setup.byte_in(who.cluster, place, offset);
            let help = match place {
                Place::Array(_) => {
                    "an output doesn't start as zeros: write it first, or declare it `zeroed` or `inout`, or in Pallas start it from an input with `input_output_aliases`"
                }
                _ => "it doesn't start as zeros: write it first",
            };
            setup.fault(code, who, format!("{byte} is read, but nothing has written it"), help)
        }
        Cause::Register => {
            let message = format!("`{name}` reads a register that nothing has written");
            setup.fault(code, who, message, "give it a value on every path")
        }
        Cause::AbsentLane => {
            let message = "a shuffle reads a lane that has exited or isn't in its member mask";
            setup.fault(code, who, message, "run it in the lanes that it reads too")
        }
        Cause::Race => {
            // The next run reports the race itself, with both its sides.
            setup.convict(who.pc);
            let message = format!("`{name}` races with a store");
            setup.fault(codes::DATA_RACE, who, message, "order the two with `bar.sync`")
        }
        Cause::Quotient => setup.fault(
            codes::EVAL_DIVISION,
            who,
            "an integer division divides by 0, or the least integer by -1",
            "replace the divisor or the result with `select`, or in Pallas `jnp.where`",
        ),
        Cause::Declared => {
            let why = setup.program.reasons.get(&who.pc).map_or("no reason is given", |it| it);
            setup.fault(code, who, format!("a value is undefined: {why}"), replace)
        }
    }
}

/// `who` has used the value to decide `what`.
pub fn decides(setup: &Setup, marks: &GlobalMarks, mark: Mark, who: Who, what: &str) -> Diagnostic {
    let fault = at_origin(setup, marks, mark);
    let line = |pc| setup.program.line_of(pc);
    match mark.origin().map(line) == Some(line(who.pc)) {
        true => fault.with_note(format!("it decides {what}")),
        false => setup.label(fault, who.pc, format!("it decides {what} here")),
    }
}

/// What the launch's buffers hold at exit: a fault if an element is computed from an undefined value,
/// or else the parts that are unwritten or mere copies of one.
pub fn judge_outputs(setup: &Setup, marks: &GlobalMarks) -> Result<Vec<Unwritten>, Diagnostic> {
    let is_discarded =
        |buffer| setup.undefined.is_some_and(|it| it.discarded_buffers.contains(&buffer));
    let buffers = setup.arrays.iter().zip(&marks.arrays).skip(setup.first_buffer()).enumerate();
    let mut unwritten = Vec::new();
    for (buffer, (array, held)) in buffers.filter(|it| !is_discarded(it.0)) {
        if let Some(at) = held.iter().position(|mark| mark.is_computed()) {
            let element = coordinates(&array.shape, at as u64 * 8 / array.element_bits);
            let element = (setup.placed_element(setup.first_buffer() + buffer, at as u64))
                .unwrap_or_else(|| format!("element {element:?} of the output `{}`", array.name));
            let note = format!("{element} depends on it");
            return Err(at_origin(setup, marks, held[at]).with_note(note));
        }
        let size = array.element_bits.div_ceil(8) as usize;
        let is_undefined = |element: &[Mark]| Mark::any(element).is_undefined();
        let Some(first) = held.chunks(size).position(is_undefined) else { continue };
        let count = held.chunks(size).filter(|it| is_undefined(it)).count();
        let copy = (0..).zip(held).find_map(|(at, mark)| Some((at, mark.origin()?)));
        let place = Place::Array(setup.first_buffer() + buffer);
        unwritten.push(Unwritten {
            buffer,
            first: (first * size) as u64,
            bytes: (count * size) as u64,
            read_at: copy.map(|(_, pc)| setup.line(pc)),
            first_copy: copy.map(|(at, _)| setup.byte(place, at)),
        });
    }
    Ok(unwritten)
}
