//! Gives variables their addresses.

use super::names::Symbol;
use super::operands::literal;
use super::{Decoded, Decoder};
use crate::address::{LOCAL_START, PARAM_START};
use crate::limits;
use crate::program::Region;
use crate::ptx::{File, Storage, Variable};
use rustc_hash::FxHashMap;
use smalti_diag::{Diagnostic, Source, codes};

/// Unused bytes after a shared variable, so that running off its end doesn't land in the next.
const SHARED_GAP: u32 = 256;
/// Gaps stop here, since matrix descriptors reach only the first 256 KiB.
const SHARED_GAPS_AT_MOST: u32 = 16 << 10;
const CONST_START: usize = 0x100;

/// A module's own memory, as it is when a kernel starts.
#[derive(Default)]
pub struct Globals {
    pub variables: Vec<(String, Vec<u8>)>,
    pub constant_bytes: Vec<u8>,
    pub constants: Vec<Region>,
    /// For each name: its place in the file's variables, and in `variables` or `constants`.
    positions: FxHashMap<String, (usize, usize)>,
    /// The variables and functions that no kernel can use, and why.
    refused: FxHashMap<String, Diagnostic>,
}

impl Globals {
    pub fn new(file: &File, source: &Source) -> Decoded<Globals> {
        let mut globals = Globals { constant_bytes: vec![0; CONST_START], ..Globals::default() };
        globals.refused.extend(file.refused.iter().map(|it| (it.name.into(), it.cause.clone())));
        let mut total = 0;
        for (index, variable) in file.variables.iter().enumerate() {
            let name = variable.name;
            let refuse = |code, problem: &str, help: &str| {
                Diagnostic::error(code, format!("`{name:.80}` {problem}"))
                    .at(variable.position.span(source))
                    .with_help(help)
            };
            total += variable.size + variable.align;
            if total > limits::VARIABLE_BYTES {
                let problem = format!("takes the variables over {} bytes", limits::VARIABLE_BYTES);
                return Err(refuse(codes::SIMULATOR_LIMIT, &problem, "pass the data in a buffer"));
            }
            let bytes = || {
                smalti_tensor::memory::ensure(
                    variable.size as usize,
                    format_args!("`{name:.80}`"),
                )?;
                let problem = "has an initialiser that is too long, or isn't plain numbers";
                initial_bytes(variable)
                    .ok_or_else(|| refuse(codes::UNSUPPORTED_PTX, problem, "fill it in the kernel"))
            };
            let position = match variable.storage {
                Storage::Global => bytes().map(|bytes| {
                    globals.variables.push((name.into(), bytes));
                    globals.variables.len() - 1
                }),
                Storage::Const => bytes().map(|bytes| globals.add_constant(variable, bytes)),
                Storage::Shared => Ok(0),
                _ => {
                    let problem = "is declared outside any function";
                    Err(refuse(codes::UNSUPPORTED_PTX, problem, "move it into the kernel"))
                }
            };
            match position {
                Ok(position) => globals.positions.extend([(name.into(), (index, position))]),
                Err(cause) => globals.refused.extend([(name.into(), cause)]),
            }
        }
        Ok(globals)
    }

    pub(super) fn check_usable(&self, name: &str) -> Decoded {
        self.refused.get(name).cloned().map_or(Ok(()), Err)
    }

    fn add_constant(&mut self, variable: &Variable, bytes: Vec<u8>) -> usize {
        let start = self.constant_bytes.len().next_multiple_of(variable.align as usize);
        self.constant_bytes.resize(start, 0);
        self.constant_bytes.extend(bytes);
        self.constants.push(region(variable, start as u32));
        self.constants.len() - 1
    }
}

fn initial_bytes(variable: &Variable) -> Option<Vec<u8>> {
    let mut bytes = vec![0; variable.size as usize];
    let mut elements = bytes.chunks_exact_mut(variable.ty.bytes() as usize);
    for value in &variable.initial {
        let (element, value) = (elements.next()?, u128::from(literal(value, variable.ty)?));
        element.copy_from_slice(&value.to_le_bytes()[..element.len()]);
    }
    Some(bytes)
}

fn region(variable: &Variable, start: u32) -> Region {
    let (size, align) = (variable.size as u32, variable.align as u32);
    Region { name: variable.name.into(), start, size, align }
}

impl<'a> Decoder<'a> {
    pub(super) fn declare_parameter(&mut self, param: &'a Variable<'a>) -> Decoded {
        self.position = param.position;
        if param.storage != Storage::Param {
            return Err(self.invalid_ptx("a kernel's parameters must be `.param`".into()));
        }
        let end = self.program.params.last().map_or(PARAM_START, Region::end);
        let start = end.next_multiple_of(param.align as u32);
        if u64::from(start - PARAM_START) + param.size > limits::PARAMETER_BYTES {
            let message =
                format!("the parameters take more than {} bytes", limits::PARAMETER_BYTES);
            return Err(self.error(codes::SIMULATOR_LIMIT, message, "pass the data in a buffer"));
        }
        self.program.params.push(region(param, start));
        self.bind(param.name, Symbol::Param(self.program.params.len() - 1))
    }

    pub(super) fn declare(&mut self, variable: &'a Variable<'a>) -> Decoded {
        self.position = variable.position;
        let symbol = match (variable.storage, variable.family) {
            (Storage::Register, Some(count)) => {
                let innermost = self.scopes.len() - 1;
                self.scopes[innermost].families.insert(variable.name, (variable.ty, count));
                return Ok(());
            }
            (Storage::Register, None) => Symbol::Register(variable.ty, self.temporary(variable.ty)),
            (Storage::Shared, None) => self.place_shared(variable)?,
            (Storage::Local | Storage::Param, None) => self.place_local(variable)?,
            _ => {
                let message = format!(
                    "the simulator doesn't model `{:.80}` inside a function",
                    variable.name
                );
                return Err(self.error(
                    codes::UNSUPPORTED_PTX,
                    message,
                    "declare it in the module",
                ));
            }
        };
        self.bind(variable.name, symbol)
    }

    fn place_local(&mut self, variable: &Variable) -> Decoded<Symbol<'a>> {
        let start =
            (LOCAL_START + self.program.local_bytes).next_multiple_of(variable.align as u32);
        let bytes = u64::from(start - LOCAL_START) + variable.size;
        if bytes > limits::LOCAL_BYTES {
            let message =
                format!("a thread has more than {} bytes of local memory", limits::LOCAL_BYTES);
            return Err(self.error(codes::SIMULATOR_LIMIT, message, "use smaller local arrays"));
        }
        self.program.local_bytes = bytes as u32;
        Ok(Symbol::Local(start))
    }

    fn place_shared(&mut self, variable: &Variable) -> Decoded<Symbol<'a>> {
        let program = &mut self.program;
        if variable.size == 0 {
            let align = program.dynamic_shared.align.max(variable.align as u32);
            program.dynamic_shared = Region { align, ..region(variable, 0) };
            return Ok(Symbol::DynamicShared);
        }
        // A function that is inlined twice has its variables once.
        if let Some(known) = program.shared.iter().find(|it| it.name == variable.name)
            && !self.calls.is_empty()
        {
            return Ok(Symbol::Shared(known.start));
        }
        let placed = region(variable, self.shared_end.next_multiple_of(variable.align as u32));
        program.static_shared_bytes =
            program.static_shared_bytes.next_multiple_of(placed.align) + placed.size;
        let has_gap = SHARED_GAP * program.shared.len() as u32 <= SHARED_GAPS_AT_MOST;
        self.shared_end = placed.end() + if has_gap { SHARED_GAP } else { 0 };
        let (bytes, target) = (program.static_shared_bytes, self.context.target);
        let symbol = Symbol::Shared(placed.start);
        program.shared.push(placed);
        let limit = target.capacity().shared_bytes;
        if bytes > limit {
            let message =
                format!("the shared variables take {bytes} bytes, and {} has {limit}", target.name);
            return Err(self.error(codes::BLOCK_DOES_NOT_FIT, message, "use smaller tiles"));
        }
        Ok(symbol)
    }

    pub(super) fn place_dynamic_shared(&mut self) {
        let dynamic = &mut self.program.dynamic_shared;
        dynamic.start = self.shared_end.next_multiple_of(dynamic.align.max(16));
    }

    /// A kernel has only those of the module's shared variables that it names.
    pub(super) fn module_variable(&mut self, name: &'a str) -> Decoded<Option<Symbol<'a>>> {
        let globals = self.context.globals;
        globals.check_usable(name)?;
        let Some(&(index, position)) = globals.positions.get(name) else { return Ok(None) };
        let variable = &self.context.file.variables[index];
        let symbol = match variable.storage {
            Storage::Global => Symbol::Global(position),
            Storage::Const => Symbol::Const(globals.constants[position].start),
            _ => self.place_shared(variable)?,
        };
        self.scopes[0].symbols.insert(name, symbol.clone());
        Ok(Some(symbol))
    }
}
