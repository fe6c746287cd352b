//! Turns a kernel's syntax tree into a [`Program`], once, so that running it parses nothing.
//!
//! An instruction decodes only if every modifier and operand was understood. Calls are inlined.

mod allocate;
mod calls;
mod compare;
mod control;
mod convert;
mod copy;
mod debugging;
mod discards;
mod factors;
mod float;
mod globals;
mod integer;
mod matrix;
mod memory;
mod modifiers;
mod names;
mod operands;
mod origins;
mod pointers;
mod scales;
mod stored_loads;
mod sums;
mod sync;
mod tensor_memory;
mod variables;
mod vectors;
mod video;
mod wmma;

pub use globals::Globals;

use crate::lanes::Reg;
use crate::limits;
use crate::program::{Instr, Op, Program, Roots, Site, Special};
use crate::ptx::{File, Function, Instruction, Operand, Position, Statement};
use crate::target::{Feature, Target};
use modifiers::Modifiers;
use names::Scope;
use rustc_hash::{FxHashMap, FxHashSet};
use smalti_diag::{Code, Diagnostic, Source, codes};

type Decoded<T = ()> = Result<T, Diagnostic>;

/// What all of a module's kernels share.
pub struct Context<'a> {
    pub source: &'a Source,
    pub file: &'a File<'a>,
    /// Of every kernel, function and declaration of one.
    pub function_names: FxHashSet<&'a str>,
    pub target: &'a Target,
    pub globals: &'a Globals,
    /// Those that have a body and aren't kernels.
    pub functions: FxHashMap<&'a str, &'a Function<'a>>,
}

struct Decoder<'a> {
    context: &'a Context<'a>,
    program: Program,
    /// The module's names come first.
    scopes: Vec<Scope<'a>>,
    /// For each call being inlined: its function, first scope and return label.
    calls: Vec<(&'a str, usize, u32)>,
    /// Where each label is.
    labels: Vec<u32>,
    /// For each row before allocation: whether it is a predicate, and the roots that it names.
    rows: Vec<(bool, Roots)>,
    constants: FxHashMap<u32, Reg>,
    specials: FxHashMap<Special, Reg>,
    origins: origins::Origins<'a>,
    origin: Option<u32>,
    shared_end: u32,
    /// Counts down, so that inlining can't take for ever.
    statements_left: &'a std::cell::Cell<usize>,

    // The instruction being decoded.
    opcode: &'a str,
    position: Position,
    modifiers: Modifiers<'a>,
    operands: &'a [Operand<'a>],
    guard: Option<(Reg, u32)>,
}

/// Decodes every kernel of the module, each to its program or to why it can't run.
pub fn decode(context: &Context) -> Vec<(String, Decoded<Program>)> {
    let statements_left = std::cell::Cell::new(limits::STATEMENTS);
    let entries = context.file.functions.iter().filter(|it| it.is_entry && it.body.is_some());
    let decoded = entries
        .map(|entry| (entry.name.into(), Decoder::new(context, &statements_left).entry(entry)));
    let unparsed = context.file.refused.iter().filter(|it| it.is_entry);
    decoded.chain(unparsed.map(|it| (it.name.into(), Err(it.cause.clone())))).collect()
}

impl<'a> Decoder<'a> {
    fn new(context: &'a Context, statements_left: &'a std::cell::Cell<usize>) -> Decoder<'a> {
        Decoder {
            context,
            program: Program::default(),
            scopes: vec![Scope::default()],
            calls: Vec::new(),
            labels: Vec::new(),
            rows: Vec::new(),
            constants: FxHashMap::default(),
            specials: FxHashMap::default(),
            origins: Default::default(),
            origin: None,
            shared_end: crate::address::SHARED_START,
            statements_left,
            opcode: "",
            position: Position::default(),
            modifiers: Modifiers::default(),
            operands: &[],
            guard: None,
        }
    }

    fn entry(mut self, entry: &'a Function<'a>) -> Decoded<Program> {
        self.program.bounds = entry.bounds.clone();
        self.program.position = entry.position;
        self.scopes.push(Scope::default());
        for param in &entry.params {
            self.declare_parameter(param)?;
        }
        self.body(entry.body.as_deref().unwrap_or_default())?;
        (self.opcode, self.position, self.guard) = ("ret", entry.position, None);
        self.emit(Op::Exit, &[], &[]);
        self.place_dynamic_shared();
        self.resolve_labels();

        let mut program = std::mem::take(&mut self.program);
        program.specials = self.specials.iter().map(|(&special, &reg)| (reg, special)).collect();
        let in_memory = self.context.globals.pointed_at(program.params.len());
        let roots = self.rows.iter().map(|row| row.1).collect();
        program.uses = pointers::analyse(&program, roots, in_memory);
        program.checked_at_store = discards::find(&program, self.rows.len());
        program.stored_tensor_loads = stored_loads::find(&program);
        program.factor_reads = factors::find(&program);
        program.rounded_sums = sums::find(&program);
        allocate::allocate(&mut program, &self.rows.iter().map(|row| row.0).collect::<Vec<_>>());
        if program.rows > limits::LIVE_REGISTERS {
            let (rows, limit) = (program.rows, limits::LIVE_REGISTERS);
            let message =
                format!("a thread holds {rows} registers at once, and the most is {limit}");
            return Err(self.over_limit(message));
        }
        Ok(program)
    }

    fn body(&mut self, statements: &'a [Statement<'a>]) -> Decoded {
        self.scopes.push(Scope::default());
        self.spend(statements.len() + 1)?;
        self.declare_labels(statements)?;
        if self.scopes.len() > 4 * limits::NESTING {
            return Err(self.over_limit("calls and scopes nest too deeply".into()));
        }
        for statement in statements {
            match statement {
                Statement::Instruction(instruction) => self.instruction(instruction)?,
                Statement::Label(name, _) => {
                    let label = self.label(name)?;
                    self.place(label);
                }
                Statement::Declare(variable) => self.declare(variable)?,
                Statement::Scope(inner) => self.body(inner)?,
                &Statement::Loc { at, inlined_at, function } => {
                    self.origin =
                        self.origins.add(&mut self.program.origins, at, inlined_at, function)
                }
                Statement::Promise(promise) => self.promise(promise),
                Statement::BranchTargets(..) | Statement::Prototype(..) => {}
            }
        }
        self.scopes.pop();
        Ok(())
    }

    fn spend(&mut self, statements: usize) -> Decoded {
        let Some(left) = self.statements_left.get().checked_sub(statements) else {
            let message = format!("the PTX has more than {} statements", limits::STATEMENTS);
            return Err(self.over_limit(message));
        };
        self.statements_left.set(left);
        Ok(())
    }

    fn instruction(&mut self, instruction: &'a Instruction<'a>) -> Decoded {
        (self.opcode, self.position) = (&instruction.opcode, instruction.position);
        self.operands = &instruction.operands;
        self.guard = match &instruction.guard {
            Some(Operand::Not(name)) => Some((self.predicate_named(name)?, !0)),
            Some(Operand::Name(name, _)) => Some((self.predicate_named(name)?, 0)),
            _ => None,
        };
        let (name, modifiers) = Modifiers::split(&instruction.opcode);
        self.modifiers = modifiers;
        self.dispatch(name)?;
        if let Some(modifier) = self.modifiers.leftover() {
            return Err(self.unsupported_because(&format!("`.{modifier:.40}` in ")));
        }
        match self.operands.len() {
            0 => Ok(()),
            extra => Err(self.invalid(format!("has {extra} more operands than it takes"))),
        }
    }

    fn dispatch(&mut self, name: &'a str) -> Decoded {
        let is_float = self.modifiers.has_float_type();
        match name {
            "add" | "sub" | "mul" | "mad" | "fma" | "div" | "rcp" | "sqrt" if is_float => {
                self.float_arithmetic(name)
            }
            "min" | "max" if is_float => self.float_extreme(name == "max"),
            "abs" | "neg" if is_float => self.float_sign(name == "abs"),
            "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" => self.approximation(name),
            "copysign" => self.copysign(),
            "testp" => self.test_float(),
            "addc" | "subc" | "madc" => self.with_carry(name),
            "add" | "sub" | "mad" if self.modifiers.has("cc") => self.with_carry(name),
            "add" | "sub" | "min" | "max" | "div" | "rem" => self.integer_binary(name),
            "mul" | "mad" | "mul24" | "mad24" => self.multiply(name),
            "and" | "or" | "xor" | "not" => self.logic(name),
            "shl" | "shr" => self.shift(name == "shl"),
            "abs" | "neg" | "popc" | "clz" | "brev" | "bfind" | "cnot" => self.integer_unary(name),
            "bfe" | "bfi" | "szext" | "bmsk" | "fns" | "shf" => self.bit_field(name),
            "sad" | "dp4a" | "dp2a" => self.integer_sum(name),
            "prmt" => self.permute(),
            "lop3" => self.lop3(),
            "setp" => self.setp(),
            "set" => self.set(),
            "selp" => self.selp(),
            "slct" => self.slct(),
            "mov" => self.mov(),
            "cvt" if self.modifiers.has("ue8m0x2") => self.convert_scales(),
            "cvt" => self.cvt(),
            "cvta" | "isspacep" | "mapa" | "getctarank" => self.address_arithmetic(name),
            "ld" | "ldu" => self.load(),
            "st" | "red" if self.modifiers.take("async") => self.store_async(name == "red"),
            "st" if self.modifiers.take("bulk") => self.store_bulk(),
            "st" => self.store(),
            "atom" | "red" => self.atomic(name == "atom"),
            "prefetch" | "prefetchu" | "applypriority" | "createpolicy" => self.cache_hint(name),
            "bra" | "brx" | "ret" | "exit" | "trap" | "brkpt" => self.control(name),
            "call" => self.call(),
            "nanosleep" | "pmevent" | "griddepcontrol" => self.timing_hint(name),
            "bar" | "barrier" => self.barrier(name == "bar"),
            "fence" | "membar" => self.fence(name == "membar"),
            "shfl" | "vote" | "match" | "redux" | "elect" | "activemask" => self.collective(name),
            "mbarrier" => self.mbarrier(),
            "setmaxnreg" => self.setmaxnreg(),
            "cp" => self.copy(),
            "tensormap" => self.tensormap(),
            "clusterlaunchcontrol" => self.launch_control(),
            "ldmatrix" | "stmatrix" | "movmatrix" => self.move_matrix(name),
            "mma" => self.mma(),
            "wmma" => self.wmma(),
            "wgmma" => self.wgmma(),
            "tcgen05" => self.tcgen05(),
            _ if video::is_video(name) => self.video(name),
            _ => Err(self.unsupported()),
        }
    }

    /// Adds an instruction under the current guard.
    fn emit(&mut self, op: Op, results: &[Reg], sources: &[Reg]) {
        let program = &mut self.program;
        program.code.push(Instr {
            op,
            guard: self.guard,
            start: program.operands.len() as u32,
            results: results.len() as u16,
            operands: (results.len() + sources.len()) as u16,
            watched: false,
        });
        program.operands.extend(results.iter().chain(sources));
        let (position, origin) = (self.position, self.origin);
        program.sites.push(Site { position, opcode: self.opcode.into(), origin });
    }

    fn require(&self, feature: Feature) -> Decoded {
        let target = self.context.target;
        if target.has(feature) {
            return Ok(());
        }
        let message = format!("{} doesn't have `{:.120}`", target.name, self.opcode);
        let help = format!("compile for {}", feature.targets());
        Err(self.error(codes::PTX_TARGET_LACKS_INSTRUCTION, message, &help))
    }

    fn since(&self, number: u32) -> Decoded {
        self.require(Feature::Since(number))
    }

    fn error(&self, code: Code, message: String, help: &str) -> Diagnostic {
        Diagnostic::error(code, message).at(self.position.span(self.context.source)).with_help(help)
    }

    fn unsupported(&self) -> Diagnostic {
        self.unsupported_because("")
    }

    fn unsupported_because(&self, part: &str) -> Diagnostic {
        let message = format!("the simulator doesn't model {part}`{:.120}`", self.opcode);
        self.error(codes::UNSUPPORTED_PTX, message, "docs/modelled.md lists what it models")
    }

    /// `problem` continues a sentence that starts with the instruction.
    fn invalid(&self, problem: impl AsRef<str>) -> Diagnostic {
        self.invalid_ptx(format!("`{:.120}` {}", self.opcode, problem.as_ref()))
    }

    fn invalid_ptx(&self, message: String) -> Diagnostic {
        self.error(codes::INVALID_PTX, message, "correct the PTX; ptxas would refuse it too")
    }

    fn over_limit(&self, message: String) -> Diagnostic {
        self.error(codes::SIMULATOR_LIMIT, message, "split the kernel, or unroll it less")
    }
}
