//! What a custom call says of its kernel. It travels as JSON, and is kept in saved executables, so a
//! new field needs a default.

use crate::bad_call;
use serde::{Deserialize, Serialize};
use smalti_diag::{Diagnostic, Result, Source};
use smalti_ir::text::print_with_locations;
use smalti_launch::Launch;
use smalti_runtime::{
    Access, Compiled, Kernel, Param, SimulatorOptions, Target, compiled_from_ptx, ir_of,
    kernel_without_ir, spans_of,
};
use smalti_sim::Options;
use std::borrow::Cow;
use std::collections::BTreeMap;

/// Texts by the names of their files. One with no text is looked for on disk, if a kernel faults.
pub type Sources = BTreeMap<String, Option<String>>;

/// Everything that running a kernel needs.
#[derive(Serialize, Deserialize)]
pub struct Description {
    #[serde(flatten)]
    code: Code,
    /// How it runs on the CPU platform.
    #[serde(flatten)]
    pub simulation: Simulation,
    /// Whether the CPU platform keeps a [`Recording`](crate::Recording) of its latest launch.
    #[serde(default)]
    pub is_recorded: bool,
    /// The files that the kernel came from.
    pub sources: Sources,
}

/// The forms that a kernel travels in. Each is told by its fields, and the first that fits is taken.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Code {
    Ptx(Ptx),
    /// Tile IR, which the handler compiles again. That is deterministic, so for a TPU it gets the
    /// IR that the Mosaic text came from.
    Text {
        text: String,
        target: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Ptx {
    ptx: String,
    /// A launch file.
    launch: String,
    target: Option<String>,
    /// One for each of the launch's buffers, but for a workspace.
    roles: Vec<Role>,
    /// Whether the last buffer is one.
    #[serde(default)]
    has_workspace: bool,
    /// The file and line that declare each.
    #[serde(default)]
    declared: Vec<(String, u32)>,
    /// The size of the simulated GPU.
    multiprocessors: u32,
    /// Its tile IR if it has any, for the verdict on undefined values.
    text: Option<String>,
}

/// The simulator's options that Python offers, as text.
#[derive(Serialize, Deserialize)]
pub struct Simulation {
    /// Whether it looks for races and undefined values.
    pub checks: bool,
    /// The name of its [`Numerics`](smalti_sim::Numerics).
    pub numerics: Option<String>,
    /// Whether it goes on after a fault.
    #[serde(default)]
    pub keep_going: bool,
    /// The text of each [`Allowance`](smalti_sim::Allowance).
    #[serde(default)]
    pub allow: Vec<String>,
}

/// Whether a parameter is an operand, a result or both.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    In,
    Out,
    InOut,
}

/// A description that has been read.
pub struct Call {
    /// The kernel.
    pub compiled: Compiled,
    /// How it runs on the CPU platform.
    pub options: Options,
    /// As [`Description::is_recorded`].
    pub is_recorded: bool,
}

impl Description {
    /// With all checks on.
    pub fn new(compiled: &Compiled) -> Description {
        let (kernel, target) = (compiled.kernel(), compiled.target());
        let code = match ir_of(kernel).ok().map(|ir| print_with_locations(ir)) {
            Some(text) if target.is_tpu() => Code::Text { text, target: target.to_string() },
            text => Code::Ptx(Ptx {
                ptx: compiled.ptx().to_owned(),
                launch: compiled.launch_json(),
                target: Some(target.to_string()),
                roles: kernel.params().iter().map(Role::of).collect(),
                has_workspace: compiled.workspace_bytes() > 0,
                declared: (kernel.params().iter())
                    .map(|it| (it.span().file().to_owned(), it.span().line()))
                    .collect(),
                multiprocessors: SimulatorOptions::new(target).multiprocessors,
                text,
            }),
        };
        let simulation =
            Simulation { checks: true, numerics: None, keep_going: false, allow: Vec::new() };
        Description { code, simulation, is_recorded: false, sources: sources_of(kernel) }
    }

    /// The attribute's value.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it holds only strings, lists and maps")
    }
}

impl Simulation {
    /// Reads the text.
    pub fn options(&self) -> Result<Options> {
        let mut options = Options::default();
        (options.checks, options.keep_going) = (self.checks, self.keep_going);
        if let Some(name) = &self.numerics {
            options.numerics = name.parse()?;
        }
        options.allow = self.allow.iter().map(|it| it.parse()).collect::<Result<_>>()?;
        Ok(options)
    }
}

impl Role {
    pub fn of(param: &Param) -> Role {
        match param.access {
            Access::In => Role::In,
            Access::Out => Role::Out,
            _ => Role::InOut,
        }
    }

    /// XLA makes a `zeroed` parameter's zeros, so that is an `inout` one here.
    fn access(self) -> Access {
        match self {
            Role::In => Access::In,
            Role::Out => Access::Out,
            Role::InOut => Access::InOut,
        }
    }
}

impl Call {
    /// Without `needs_ir`, it spends no time on the tile IR of a kernel that has PTX.
    pub fn parse(json: &[u8], needs_ir: bool) -> Result<Call> {
        let Description { code, simulation, is_recorded, sources } = serde_json::from_slice(json)
            .map_err(|cause| {
            bad_call(format!("the custom call's kernel can't be read: {cause}"))
        })?;
        let mut options = simulation.options()?;
        let with_text = |(name, text): (String, Option<String>)| Some(Source::new(name, text?));
        options.sources = sources.into_iter().filter_map(with_text).collect();
        let compiled = match code {
            Code::Text { text, target } => {
                Kernel::parse(TEXT_NAME, &text)?.compile(target.parse()?)?
            }
            Code::Ptx(ptx) => {
                options.multiprocessors = ptx.multiprocessors;
                Ptx { text: ptx.text.filter(|_| needs_ir), ..ptx }.into_compiled()?
            }
        };
        Ok(Call { compiled, options, is_recorded })
    }
}

/// A location names its file, and leaves it to be found on disk. These sources may not be there.
pub fn quoting(sources: &[Source], diagnostic: Diagnostic) -> Diagnostic {
    diagnostic.map_spans(|span| {
        let source = sources.iter().find(|source| source.name() == span.file());
        let whole_line = source.filter(|_| span.column() == 0);
        whole_line.map_or(span.clone(), |it| it.span(span.line(), 0, 0))
    })
}

const TEXT_NAME: &str = "<kernel>";

impl Ptx {
    fn into_compiled(self) -> Result<Compiled> {
        let launch = Launch::parse(&Source::new("launch.json", self.launch))?;
        if self.roles.len() + usize::from(self.has_workspace) != launch.buffers.len() {
            return Err(bad_call("the custom call doesn't give a role to each buffer"));
        }
        let kernel = match self.text {
            Some(text) => Kernel::parse(TEXT_NAME, &text)?,
            None => {
                let unknown = std::iter::repeat((TEXT_NAME.to_owned(), 1));
                let spans = (self.declared.into_iter().chain(unknown))
                    .map(|(file, line)| Source::on_disk(file).span(line, 0, 0));
                let accesses = self.roles.into_iter().map(Role::access);
                kernel_without_ir(&launch, accesses.zip(spans), Vec::new())
            }
        };
        let target = self.target.map_or(Ok(Target::default()), |name| name.parse())?;
        let output = smalti_gpu::Output { ptx: self.ptx, launch, fallbacks: Vec::new() };
        compiled_from_ptx(&kernel, target, output)
    }
}

fn sources_of(kernel: &Kernel) -> Sources {
    let mut sources = BTreeMap::new();
    for span in spans_of(kernel).into_iter().chain(kernel.params().iter().map(Param::span)) {
        if !sources.contains_key(span.file()) {
            // Text that was read from disk just now is owned, and can be read again.
            let given = span.source().text().filter(|text| matches!(text, Cow::Borrowed(_)));
            sources.insert(span.file().to_owned(), given.map(Cow::into_owned));
        }
    }
    sources
}
