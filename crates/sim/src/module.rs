use crate::decode::{self, Globals};
use crate::limits;
use crate::program::Program;
use crate::ptx;
use crate::target::Target;
use smalti_diag::{Diagnostic, Result, Source, codes};
use std::fmt;

/// A PTX file, parsed and ready to [`run`](crate::run).
pub struct Module {
    pub(crate) source: Source,
    pub(crate) target: Target,
    /// The `.file` directives.
    pub(crate) files: Vec<(u32, String)>,
    pub(crate) globals: Globals,
    /// One for each of `entries`.
    pub(crate) programs: Vec<Program>,
    entries: Vec<Entry>,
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
    /// Parses and decodes every kernel. Anything that the simulator can't run is refused here.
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
        let context =
            decode::Context { source, file: &file, target: &target, globals: &globals, functions };
        let kernels = decode::decode(&context)?.into_iter();
        let (entries, programs) = kernels.map(|(name, it)| (Entry::new(name, &it), it)).unzip();
        let (files, version) = (file.files.clone(), file.version);
        Ok(Module { source: source.clone(), target, files, globals, programs, entries, version })
    }

    /// The module's kernels.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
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
