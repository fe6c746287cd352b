//! The lane IR's optimisations, in order. Each does something that ptxas would leave undone.

mod coalesce;
mod dead_code;
mod hoist;
mod join_copies;
mod pin_waits;

use super::Body;
use super::verify::verify;
use smalti_diag::Diagnostic;
use smalti_ir::passes::{Stages, broken_by};

type Pass<'a> = &'a dyn Fn(&mut Body);

/// `registers` is how many each lane starts with.
pub fn optimise(body: &mut Body, registers: u32, stages: &mut Stages) -> Result<(), Diagnostic> {
    let coalesce = if body.is_imported { join_copies::join_copies } else { coalesce::coalesce };
    let passes: [(_, Pass); 5] = [
        ("select", &|_| {}),
        ("dead-code", &dead_code::remove_dead_code),
        ("coalesce", &coalesce),
        ("hoist", &|body| hoist::hoist(body, registers)),
        ("pin-waits", &pin_waits::pin_waits),
    ];
    let last = passes[passes.len() - 1].0;
    for (name, pass) in passes {
        pass(body);
        stages.record(name, || body.to_string());
        if cfg!(debug_assertions) || name == last {
            verify(body).map_err(|why| broken_by(name, &why))?;
        }
    }
    Ok(())
}
