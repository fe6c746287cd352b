//! Makes a failing random kernel smaller, by dropping lines while it still fails.

use smalti::{Access, Kernel, Tensor};
use std::time::{Duration, Instant};

/// As the generators write it: a header of one line, and then a line for each statement.
pub struct Program {
    pub text: String,
    pub inputs: Vec<Tensor>,
}

/// A line whose value is still used can't be dropped, and that costs only a parse to find. So one
/// pass from the end drops a store and then all that led to it, and the GPU sees few candidates.
pub fn shrink(
    mut program: Program,
    limit: Duration,
    mut fails: impl FnMut(&Program) -> bool,
) -> Program {
    let start = Instant::now();
    for at in (1..program.text.lines().count()).rev() {
        if start.elapsed() > limit {
            break;
        }
        if let Some(smaller) = without_line(&program, at).filter(&mut fails) {
            program = smaller;
        }
    }
    program
}

/// The parameters that only this line used go too.
fn without_line(program: &Program, at: usize) -> Option<Program> {
    let mut lines: Vec<_> = program.text.lines().collect();
    lines.remove(at);
    let kernel = Kernel::parse("kernel.smalti", &lines.join("\n")).ok()?;
    let body = lines[1..].join("\n");
    let words: Vec<_> = body.split(|it: char| !it.is_alphanumeric() && it != '%').collect();
    let is_used = |name: &str| words.contains(&format!("%{name}").as_str());

    let declarations = kernel.params().iter().filter(|it| is_used(&it.name)).map(|param| {
        let access = match param.access {
            Access::In => "in",
            Access::InOut => "inout",
            Access::Zeroed => "zeroed",
            _ => "out",
        };
        format!("{access} {}: {}{:?}", param.name, param.dtype, param.shape)
    });
    let (declarations, settings) =
        (Vec::from_iter(declarations).join(", "), lines[0].split_once(')')?.1);
    let inputs = kernel.inputs().zip(&program.inputs).filter(|(param, _)| is_used(&param.name));
    Some(Program {
        text: format!("kernel {}({declarations}){settings}\n{body}\n", kernel.name()),
        inputs: inputs.map(|(_, input)| input.clone()).collect(),
    })
}
