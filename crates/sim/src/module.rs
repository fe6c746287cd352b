//! A PTX module, parsed and decoded, and what a launch must know of each of its kernels.

use crate::decode::{self, Globals};
use crate::limits;
use crate::program::Program;
use crate::ptx;
use crate::target::Target;
use smalti_diag::{Diagnostic, Result, Source, closest, codes};
use std::fmt;

/// A PTX file, parsed and ready to [`run`](crate::run).
pub struct Module {
    pub(crate) source: Source,
    pub(crate) target: Target,
    /// The `.file` directives.
    pub(crate) files: Vec<(u32, String)>,
    pub(crate) globals: Globals,
    /// One for each of `entries`.
    programs: Vec<Program>,
    entries: Vec<Entry>,
    /// The kernels that can't run, and why.
    refused: Vec<(String, Diagnostic)>,
    version: (u32, u32),
}

/// What a launch must know of a kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// The name after `.entry`.
    pub name: String,
    /// Its parameters, in order.
    pub params: Vec<Parameter>,
    /// The size of the shared variables that it uses, without the `.extern` array.
    pub static_shared_bytes: u32,
    /// The size of a thread's local variables.
    pub local_bytes: u32,
    /// The block shape that it must have.
    pub reqntid: Option<[u32; 3]>,
    /// A block shape whose thread count it must not exceed.
    pub maxntid: Option<[u32; 3]>,
    /// The most registers that a thread may have.
    pub maxnreg: Option<u32>,
    /// The cluster shape that it must have.
    pub reqnctapercluster: Option<[u32; 3]>,
}

/// One `.param` of a kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name in the PTX.
    pub name: String,
    /// Its size in bytes.
    pub size: usize,
    /// Its alignment in bytes.
    pub align: usize,
}

impl Entry {
    fn new(name: String, program: &Program) -> Entry {
        let params = program.params.iter();
        let params = params.map(|it| Parameter {
            name: it.name.clone(),
            size: it.size as usize,
            align: it.align as usize,
        });
        Entry {
            name,
            params: params.collect(),
            static_shared_bytes: program.static_shared_bytes,
            local_bytes: program.local_bytes,
            reqntid: program.bounds.reqntid,
            maxntid: program.bounds.maxntid,
            maxnreg: program.bounds.maxnreg,
            reqnctapercluster: program.bounds.reqnctapercluster,
        }
    }
}

impl Module {
    /// Parses and decodes every kernel. One that the simulator can't run is refused when it is
    /// asked for, or here if there is no other.
    pub fn parse(source: &Source) -> Result<Module> {
        let name = source.name();
        let text = source.text().ok_or_else(|| {
            Diagnostic::error(codes::UNREADABLE_FILE, format!("can't read `{name}`"))
                .with_help("give the name of a PTX text file")
        })?;
        if text.len() > limits::PTX_BYTES {
            let message = format!("`{name}` has more than {} MiB of PTX", limits::PTX_BYTES >> 20);
            let help = "keep only the kernel that is to run";
            return Err(Diagnostic::error(codes::SIMULATOR_LIMIT, message).with_help(help).into());
        }
        let file = ptx::parse(source, &text)?;
        let (target, position) = file.target.unwrap_or_default();
        let target = Target::parse(target).ok_or_else(|| {
            Diagnostic::error(
                codes::UNSUPPORTED_PTX,
                format!("the simulator doesn't model `{target:.40}`"),
            )
            .at(position.span(source))
            .with_help("compile for a target from sm_70 to sm_121a")
        })?;
        let globals = Globals::new(&file, source)?;
        let functions = file.functions.iter().filter(|it| !it.is_entry && it.body.is_some());
        let functions = functions.map(|function| (function.name, function)).collect();
        let function_names = file.functions.iter().map(|function| function.name).collect();
        let context = decode::Context {
            source,
            file: &file,
            target: &target,
            globals: &globals,
            functions,
            function_names,
        };
        let (mut entries, mut programs, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        for (name, decoded) in decode::decode(&context) {
            match decoded {
                Ok(program) => {
                    entries.push(Entry::new(name, &program));
                    programs.push(program);
                }
                Err(cause) => refused.push((name, cause)),
            }
        }
        if let ([], [(_, cause)]) = (&entries[..], &refused[..]) {
            return Err(cause.clone().into());
        }
        let (files, version) = (file.files.clone(), file.version);
        Ok(Module {
            source: source.clone(),
            target,
            files,
            globals,
            programs,
            entries,
            refused,
            version,
        })
    }

    /// The kernels that can run.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The kernel called `name`, or why it can't run.
    pub fn entry(&self, name: &str) -> Result<&Entry> {
        Ok(&self.entries[self.find(name)?])
    }

    pub(crate) fn program(&self, name: &str) -> Result<&Program> {
        Ok(&self.programs[self.find(name)?])
    }

    fn find(&self, name: &str) -> Result<usize> {
        if let Some(index) = self.entries.iter().position(|entry| entry.name == name) {
            return Ok(index);
        }
        if let Some((_, cause)) = self.refused.iter().find(|kernel| kernel.0 == name) {
            return Err(cause.clone().into());
        }
        let names = self.entries.iter().map(|entry| entry.name.as_str());
        let names: Vec<&str> = names.chain(self.refused.iter().map(|it| it.0.as_str())).collect();
        let help = match closest(name, names.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None if names.is_empty() => "the PTX has no `.entry` at all".into(),
            None => format!("its kernels are `{}`", names[..names.len().min(8)].join("`, `")),
        };
        let message = format!("`{}` has no kernel called `{name}`", self.source.name());
        Err(Diagnostic::error(codes::NO_SUCH_ENTRY, message).with_help(help).into())
    }

    /// The `.target`, such as `sm_90a`.
    pub fn target(&self) -> &str {
        &self.target.name
    }

    /// The `.version`, as its major and minor numbers.
    pub fn version(&self) -> (u32, u32) {
        self.version
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module")
            .field("target", &self.target())
            .field("entries", &self.entries)
            .finish()
    }
}
