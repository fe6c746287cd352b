//! What a custom call says of its kernel.

use crate::bad_call;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smalti::internal::{features_of, ir_of};
use smalti::{Access, Allowance, Compiled, Kernel, Numerics, Param};
use smalti_cuda::Program;
use smalti_diag::{Diagnostic, Result, Source};
use smalti_ir::text::print_with_locations;
use smalti_launch::{Buffer, Launch};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Texts by the names of their files. One with no text is looked for on disk, if a kernel faults.
pub type Sources = BTreeMap<String, Option<String>>;

/// Everything that running a kernel needs. It travels as JSON.
#[derive(Serialize, Deserialize)]
pub struct Description {
    /// The kernel as it was written, for the verdict on undefined values.
    text: String,
    ptx: String,
    /// A launch file.
    launch: String,
    roles: Vec<Role>,
    /// The size of the simulated GPU.
    multiprocessors: u32,
    /// Whether the simulator checks ordering.
    pub checks: bool,
    /// The name of the simulator's [`Numerics`]. Executables that earlier releases saved have none.
    pub numerics: Option<String>,
    /// Whether the simulator goes on after a fault.
    #[serde(default)]
    pub keep_going: bool,
    /// The text of each of its [`Allowance`]s.
    #[serde(default)]
    pub allow: Vec<String>,
    /// The files that the kernel came from.
    pub sources: Sources,
}

/// Whether a parameter is an operand, a result or both.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    In,
    Out,
    InOut,
}

impl Role {
    pub fn of(param: &Param) -> Role {
        match param.access {
            Access::In => Role::In,
            Access::Out => Role::Out,
            _ => Role::InOut,
        }
    }
}

/// The arrays that a call must have.
pub struct Signature<'a> {
    pub name: &'a str,
    pub buffers: &'a [Buffer],
    pub roles: &'a [Role],
}

/// A description that has been read.
pub struct Call {
    pub text: String,
    pub program: Arc<Program>,
    /// One for each of the launch's buffers.
    pub roles: Vec<Role>,
    pub multiprocessors: u32,
    pub checks: bool,
    pub numerics: Numerics,
    pub keep_going: bool,
    pub allow: Vec<Allowance>,
    pub sources: Vec<Source>,
}

impl Description {
    /// With all checks on.
    pub fn new(compiled: &Compiled) -> Description {
        Description {
            text: print_with_locations(ir_of(compiled.kernel())),
            ptx: compiled.ptx().to_owned(),
            launch: compiled.launch_json(),
            roles: compiled.kernel().params().iter().map(Role::of).collect(),
            multiprocessors: features_of(compiled.target()).multiprocessors,
            checks: true,
            numerics: None,
            keep_going: false,
            allow: Vec::new(),
            sources: sources_of(compiled.kernel()),
        }
    }

    /// The attribute's value.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it holds only strings, lists and maps")
    }
}

impl Call {
    pub fn parse(json: &[u8]) -> Result<Call> {
        let Description {
            text,
            ptx,
            launch,
            roles,
            multiprocessors,
            checks,
            numerics,
            keep_going,
            allow,
            sources,
        } = from_json(json)?;
        let launch = Launch::parse(&Source::new("launch.json", launch))?;
        if roles.len() != launch.buffers.len() {
            return Err(bad_call("the custom call doesn't give a role to each buffer"));
        }
        let numerics = numerics.map_or(Ok(Numerics::default()), |name| name.parse())?;
        let program = Arc::new(Program { ptx, launch });
        Ok(Call {
            text,
            program,
            roles,
            multiprocessors,
            checks,
            numerics,
            keep_going,
            allow: allow.iter().map(|it| it.parse()).collect::<Result<_>>()?,
            sources: with_texts(sources),
        })
    }

    pub fn signature(&self) -> Signature<'_> {
        let Launch { entry, buffers, .. } = &self.program.launch;
        Signature { name: entry, buffers, roles: &self.roles }
    }
}

pub fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json)
        .map_err(|cause| bad_call(format!("the custom call's kernel can't be read: {cause}")))
}

pub fn sources_of(kernel: &Kernel) -> Sources {
    let (ir, mut sources) = (ir_of(kernel), BTreeMap::new());
    let spans = ir.walk().map(|inst| ir.span_of(inst)).chain(ir.params().iter().map(|it| &it.span));
    for source in spans.map(|span| span.source()) {
        if !sources.contains_key(source.name()) {
            // Text that was read from disk just now is owned, and can be read again.
            let given = source.text().filter(|text| matches!(text, Cow::Borrowed(_)));
            sources.insert(source.name().to_owned(), given.map(Cow::into_owned));
        }
    }
    sources
}

pub fn with_texts(sources: Sources) -> Vec<Source> {
    sources.into_iter().filter_map(|(name, text)| Some(Source::new(name, text?))).collect()
}

/// The text form names a location's file, and leaves it to be found on disk. These aren't there.
pub fn quoting(diagnostic: Diagnostic, sources: &[Source]) -> Diagnostic {
    diagnostic.map_spans(|span| {
        let source = sources.iter().find(|source| source.name() == span.file());
        source.filter(|_| span.column() == 0).map_or(span.clone(), |it| it.span(span.line(), 0, 0))
    })
}
