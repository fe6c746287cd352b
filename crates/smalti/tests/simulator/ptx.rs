//! Just enough reading and running of PTX text.

use smalti::internal::launch_of;
use smalti::{Compiled, Result, Tensor};
use smalti_diag::Source;
use smalti_launch::Launch;
use smalti_sim::{Module, Options, Report};
use std::path::{Path, PathBuf};

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

#[derive(Clone, Copy)]
pub struct Instruction<'a> {
    /// Such as `@%p1`, or empty.
    pub guard: &'a str,
    /// With its modifiers.
    pub opcode: &'a str,
    pub operands: &'a str,
}

impl<'a> Instruction<'a> {
    /// The statements that start on a line. Declarations come out as instructions too.
    pub fn on(line: &'a str) -> impl Iterator<Item = Instruction<'a>> {
        let word = |text: &'a str| text.split_once(char::is_whitespace).unwrap_or((text, ""));
        let code = line.split("//").next().unwrap_or_default();
        code.split(';').filter_map(move |statement| {
            let statement = statement.trim_start_matches([' ', '\t', '{', '}']);
            let (guard, rest) =
                if statement.starts_with('@') { word(statement) } else { ("", statement) };
            let (opcode, operands) = word(rest.trim());
            (!opcode.is_empty()).then_some(Instruction { guard, opcode, operands: operands.trim() })
        })
    }

    /// The opcode up to its first modifier.
    pub fn family(&self) -> &'a str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    /// The last operand, if it is a plain number.
    pub fn count(&self) -> Option<u32> {
        self.operands.rsplit(',').next()?.trim().parse().ok()
    }
}

/// PTX with everything that it needs to run.
pub struct Program {
    pub ptx: String,
    pub launch: Launch,
    pub buffers: Vec<Tensor>,
}

impl Program {
    /// With random contents in every buffer.
    pub fn of(compiled: &Compiled) -> Program {
        let launch = launch_of(compiled).unwrap().clone();
        let buffers = launch.buffers.iter().zip(1..);
        let buffers = buffers
            .map(|(buffer, seed)| Tensor::random(buffer.dtype, &buffer.shape, seed).unwrap());
        Program { ptx: compiled.ptx().to_owned(), buffers: buffers.collect(), launch }
    }

    /// Runs `ptx` in the place of its own, and gives what the buffers then hold.
    pub fn run(&self, ptx: &str, options: &Options) -> Result<(Report, Vec<Tensor>)> {
        let module = Module::parse(&Source::new("kernel.ptx", ptx.to_owned()))?;
        let mut buffers = self.buffers.clone();
        let mut memory: Vec<_> = buffers.iter_mut().map(Tensor::bytes_mut).collect();
        let report = smalti_sim::run(&module, &self.launch, &mut memory, options)?;
        Ok((report, buffers))
    }
}
