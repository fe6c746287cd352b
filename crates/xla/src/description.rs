//! What a custom call says of its kernel.

use crate::bad_call;
use serde::{Deserialize, Serialize};
use smalti::internal::{features_of, ir_of};
use smalti::{Access, Compiled};
use smalti_diag::{Result, Source};
use smalti_launch::Launch;
use std::borrow::Cow;
use std::collections::BTreeMap;

/// Everything that running a kernel needs. It travels as JSON.
#[derive(Serialize, Deserialize)]
pub struct Description {
    ptx: String,
    /// A launch file.
    launch: String,
    roles: Vec<Role>,
    /// The size of the simulated GPU.
    multiprocessors: u32,
    /// Whether the simulator checks ordering.
    pub checks: bool,
    /// The files that the kernel came from. One with no text is looked for on disk, if it faults.
    pub sources: BTreeMap<String, Option<String>>,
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
    pub ptx: String,
    pub launch: Launch,
    /// One for each of the launch's buffers.
    pub roles: Vec<Role>,
    pub multiprocessors: u32,
    pub checks: bool,
    pub sources: Vec<Source>,
}

impl Description {
    /// With all checks on.
    pub fn new(compiled: &Compiled) -> Description {
        let role = |param: &smalti::Param| match param.access {
            Access::In => Role::In,
            Access::Out => Role::Out,
            _ => Role::InOut,
        };
        let (ir, mut sources) = (ir_of(compiled.kernel()), BTreeMap::new());
        for source in ir.walk().map(|inst| ir.span_of(inst).source()) {
            if !sources.contains_key(source.name()) {
                // Text that was read from disk just now is owned, and can be read again.
                let given = source.text().filter(|text| matches!(text, Cow::Borrowed(_)));
                sources.insert(source.name().to_owned(), given.map(Cow::into_owned));
            }
        }
        Description {
            ptx: compiled.ptx().to_owned(),
            launch: compiled.launch_json(),
            roles: compiled.kernel().params().iter().map(role).collect(),
            multiprocessors: features_of(compiled.target()).multiprocessors,
            checks: true,
            sources,
        }
    }

    /// The attribute's value.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it holds only strings, lists and maps")
    }
}

impl Call {
    pub fn parse(json: &[u8]) -> Result<Call> {
        let Description { ptx, launch, roles, multiprocessors, checks, sources } =
            serde_json::from_slice(json).map_err(|cause| {
                bad_call(format!("the custom call's kernel can't be read: {cause}"))
            })?;
        let launch = Launch::parse(&Source::new("launch.json", launch))?;
        if roles.len() != launch.buffers.len() {
            return Err(bad_call("the custom call doesn't give a role to each buffer"));
        }
        let sources = sources.into_iter().filter_map(|(name, text)| Some(Source::new(name, text?)));
        Ok(Call { ptx, launch, roles, multiprocessors, checks, sources: sources.collect() })
    }
}
