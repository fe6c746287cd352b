//! The syntax of each operation.

use super::cursor::{Parsed, suggest};
use super::lexer::{Kind, Token};
use super::parser::{I32, Parser};
use super::region::WITH_REGIONS;
use crate::{BinaryOp, CompareOp, Completion, Op, Space, Type, UnaryOp, Value};
use smalti_diag::{Diagnostic, codes};
use smalti_tensor::DType;

/// Reads what follows an operation's name.
type Syntax = fn(&mut Parser) -> Parsed<Op>;

/// Every operation that has no region and is not in a family of [`crate::scalar_op`].
const OPERATIONS: &[(&str, Syntax)] = &[
    ("block_index", |p| Ok(Op::BlockIndex { axis: p.cursor.count("an axis")? })),
    ("step_index", |p| Ok(Op::StepIndex { axis: p.cursor.count("an axis")? })),
    ("device_index", |_| Ok(Op::DeviceIndex)),
    ("thread_index", |_| Ok(Op::ThreadIndex)),
    ("select", |p| {
        let condition = p.value(None)?;
        let (x, y) = p.comma()?.pair()?;
        Ok(Op::Select { condition, x, y })
    }),
    ("cast", |p| {
        let (x, dtype) = (p.value(None)?, p.after("to")?.cursor.dtype()?);
        Ok(match p.cursor.eat("overflowing") {
            true => Op::CastOverflowing { x, dtype },
            false => Op::Cast { x, dtype },
        })
    }),
    ("splat", |p| {
        let x = p.operand()?;
        Ok(Op::Splat { x: p.typed(x, None), shape: p.cursor.counts("a size")? })
    }),
    ("iota", |p| {
        let shape = p.cursor.counts("a size")?;
        Ok(Op::Iota { shape, axis: p.after("axis")?.cursor.count("an axis")? })
    }),
    ("lane_index", |_| Ok(Op::LaneIndex)),
    ("fma", |p| {
        let single = Some(DType::F32);
        Ok(Op::Fma {
            x: p.value(single)?,
            y: p.comma()?.value(single)?,
            z: p.comma()?.value(single)?,
        })
    }),
    ("bitcast", |p| Ok(Op::Bitcast { x: p.value(None)?, dtype: p.after("to")?.cursor.dtype()? })),
    ("relayout", |p| {
        Ok(Op::Relayout { x: p.value(None)?, layout: p.after("to")?.register_layout()? })
    }),
    ("dot", |p| {
        Ok(Op::Dot {
            a: p.value(None)?,
            b: p.comma()?.value(None)?,
            tf32: p.cursor.eat("tf32"),
            full: p.cursor.eat("f32"),
        })
    }),
    ("smem", |p| {
        Ok(Op::Smem { array: p.cursor.array()?, layout: p.clause("layout", Parser::steps)? })
    }),
    ("alias", |p| {
        let source = p.reference()?;
        if p.kernel.ty(source).space() == Some(Space::Tensor) {
            let column = p.cursor.count_after("at", "a column", 0)?;
            let array = p.after("as")?.cursor.array()?;
            return Ok(Op::TmemAlias { source, column, array, layout: p.tmem_layout() });
        }
        let offset = p.cursor.count_after("at", "an offset in bytes", 0)?;
        let array = p.after("as")?.cursor.array()?;
        Ok(Op::Alias { source, offset, array, layout: p.clause("layout", Parser::steps)? })
    }),
    ("tmem", |p| Ok(Op::Tmem { array: p.cursor.array()?, layout: p.tmem_layout() })),
    ("copy_to_tmem", |p| {
        let (source, target) = (p.reference()?, p.comma()?.reference()?);
        Ok(Op::CopyToTmem { source, target, paired: p.cursor.eat("paired") })
    }),
    ("window", |p| Ok(Op::Window { source: p.reference()? })),
    ("stride", |p| {
        Ok(Op::Stride { source: p.reference_before_list()?, steps: p.cursor.counts("a step")? })
    }),
    ("swizzle", |p| {
        Ok(Op::Swizzle { source: p.reference()?, bytes: p.cursor.count("a number of bytes")? })
    }),
    ("peer", |p| Ok(Op::Peer { source: p.reference()?, block: p.comma()?.value(I32)? })),
    ("gather", |p| p.gather()),
    ("scatter", |p| {
        let (target, indices) = (p.reference()?, p.comma()?.value(I32)?);
        let value = p.comma()?.value_like(target)?;
        Ok(Op::Scatter { target, indices, value, axis: p.after("axis")?.cursor.count("an axis")? })
    }),
    ("atomic", |p| p.atomic(false)),
    ("fetch", |p| p.atomic(true)),
    ("prefetch", |p| Ok(Op::Prefetch { source: p.reference()? })),
    ("semaphores", |p| Ok(Op::Semaphores { shape: p.cursor.counts("a size")? })),
    ("barrier_semaphore", |_| Ok(Op::BarrierSemaphore)),
    ("read_semaphore", |p| Ok(Op::ReadSemaphore { semaphore: p.reference()? })),
    ("signal", |p| {
        let (semaphore, amount) = (p.reference()?, p.comma()?.value(I32)?);
        Ok(Op::Signal { semaphore, amount, to: p.destination()? })
    }),
    ("wait_signal", |p| {
        let (semaphore, amount) = (p.reference()?, p.comma()?.value(I32)?);
        Ok(Op::WaitSignal { semaphore, amount, keep: p.cursor.eat("keep") })
    }),
    ("commit_mma", |p| {
        Ok(Op::CommitMma { barrier: p.reference()?, paired: p.cursor.eat("paired") })
    }),
    ("try_cancel", |p| {
        Ok(Op::TryCancel { response: p.reference()?, barrier: p.comma()?.reference()? })
    }),
    ("cancelled", |p| Ok(Op::Cancelled { response: p.reference()? })),
    ("print", |p| {
        let (format, mut values) = (p.cursor.string("a text in quotes")?, Vec::new());
        while p.cursor.eat(",") {
            values.push(p.value(None)?);
        }
        Ok(Op::Print { format, values })
    }),
    ("assert", |p| {
        Ok(Op::Assert {
            condition: p.value(None)?,
            message: p.comma()?.cursor.string("a message in quotes")?,
            shown: p.clause(",", |p| p.value(I32))?,
        })
    }),
    ("promise", |p| {
        let (x, limit) = (p.value(None)?, p.after("below")?.cursor.count("a limit")?);
        let message = p.comma()?.cursor.string("a message in quotes")?;
        Ok(Op::Promise { x, limit, message, is_fault: true })
    }),
    ("forget", |p| Ok(Op::Forget { target: p.reference()? })),
    ("discard", |p| Ok(Op::Discard { target: p.reference()? })),
    ("ptx", |p| p.ptx()),
    ("return", |p| Ok(Op::Return { values: p.yielded()? })),
    ("barrier", |p| p.barriers(None)),
    ("barriers", |p| {
        let count = p.cursor.count("the number of barriers")?;
        p.barriers(Some(count))
    }),
    ("accumulator", |p| Ok(Op::Accumulator { array: p.cursor.array()? })),
    ("slice", |p| {
        let source = p.reference_before_list()?;
        p.slice_of(source)
    }),
    ("transpose", |p| {
        let (source, permutation) = (p.reference_before_list()?, p.cursor.counts("an axis")?);
        Ok(match p.kernel.ty(source) {
            Type::Tile(_) => Op::TileTranspose { x: source, permutation },
            _ => Op::Transpose { source, permutation },
        })
    }),
    ("broadcast", |p| {
        let (x, shape) = (p.value(None)?, p.after("to")?.cursor.counts("a size")?);
        Ok(Op::Broadcast { x, shape, axes: p.after("axes")?.cursor.counts("an axis")? })
    }),
    ("reshape", |p| {
        let (source, shape) = (p.any_operand()?, p.after("to")?.cursor.counts("a size")?);
        Ok(match p.kernel.ty(source) {
            Type::Tile(_) => Op::Reshape { x: source, shape },
            _ => Op::ReshapeView { source, shape },
        })
    }),
    ("concat", |p| {
        let mut parts = vec![p.value(None)?];
        while p.cursor.eat(",") {
            parts.push(p.value(None)?);
        }
        Ok(Op::Concat { parts, axis: p.after("axis")?.cursor.count("an axis")? })
    }),
    ("reduce", |p| {
        let (op, x) = (p.combiner()?, p.value(None)?);
        Ok(Op::Reduce { op, x, axes: p.after("axes")?.cursor.counts("an axis")? })
    }),
    ("load", |p| Ok(Op::Load { source: p.reference()? })),
    ("load_overlapped", |p| Ok(Op::LoadOverlapped { accumulator: p.reference()? })),
    ("store", |p| {
        let target = p.reference()?;
        Ok(Op::Store { target, value: p.comma()?.value_like(target)? })
    }),
    ("load_masked", |p| {
        Ok(Op::LoadMasked { source: p.reference()?, mask: p.comma()?.value(None)? })
    }),
    ("store_masked", |p| {
        let target = p.reference()?;
        let value = p.comma()?.value_like(target)?;
        Ok(Op::StoreMasked { target, value, mask: p.comma()?.value(None)? })
    }),
    ("copy_async", |p| p.copy_in(Completion::Arrival)),
    ("copy_async_tx", |p| p.copy_in(Completion::Bytes)),
    ("copy_out", |p| p.copy_out()),
    ("dma_semaphores", |p| Ok(Op::DmaSemaphores { shape: p.cursor.counts("a size")? })),
    ("dma", |p| {
        let (source, target) = (p.reference()?, p.comma()?.reference()?);
        let (semaphore, ranges) = (p.comma()?.reference()?, p.dma_ranges()?);
        Ok(Op::Dma { source, target, semaphore, ranges, remote: p.remote()? })
    }),
    ("wait_dma", |p| {
        let (source, target) = (p.reference()?, p.comma()?.reference()?);
        let semaphore = p.comma()?.reference()?;
        Ok(Op::WaitDma { source, target, semaphore, ranges: p.dma_ranges()?, side: p.dma_side()? })
    }),
    ("passed_semaphores", |p| {
        Ok(Op::PassedSemaphores { source: p.reference()?, counts_bytes: false })
    }),
    ("passed_dma_semaphores", |p| {
        Ok(Op::PassedSemaphores { source: p.reference()?, counts_bytes: true })
    }),
    ("core_smem", |p| Ok(Op::CoreSmem { array: p.cursor.array()? })),
    ("indexed_dma", |p| p.indexed_dma().map(Op::IndexedDma)),
    ("wait_indexed_dma", |p| p.indexed_dma().map(Op::WaitIndexedDma)),
    ("subcore_barrier", |_| Ok(Op::SubcoreBarrier)),
    ("load_indexed", |p| {
        let (source, indices) = (p.reference()?, p.after("at")?.list(|p| p.value(I32))?);
        Ok(Op::LoadIndexed { source, indices, mask: p.clause("if", |p| p.value(None))? })
    }),
    ("store_indexed", |p| {
        let target = p.reference()?;
        let value = p.comma()?.value_like(target)?;
        let indices = p.after("at")?.list(|p| p.value(I32))?;
        let mask = p.clause("if", |p| p.value(None))?;
        Ok(Op::StoreIndexed { target, indices, value, mask, adds: p.cursor.eat("add") })
    }),
    ("fetch_add", |p| {
        let (target, value) = (p.reference()?, p.comma()?.value(I32)?);
        Ok(Op::FetchAdd { target, value, subcore: p.after("on")?.after("subcore")?.value(I32)? })
    }),
    ("commit_copies", |_| Ok(Op::CommitCopies)),
    ("wait_copy_out", |p| Ok(Op::WaitCopyOut { pending: p.pending()?, reads_only: false })),
    ("wait_copy_out_reads", |p| Ok(Op::WaitCopyOut { pending: p.pending()?, reads_only: true })),
    ("commit_smem", |_| Ok(Op::CommitSmem)),
    ("arrive", |p| {
        Ok(Op::Arrive { barrier: p.reference()?, block: p.clause("on", |p| p.value(I32))? })
    }),
    ("arrive_expect_tx", |p| {
        Ok(Op::ArriveExpectTx { barrier: p.reference()?, bytes: p.comma()?.value(I32)? })
    }),
    ("complete_tx", |p| {
        Ok(Op::CompleteTx { barrier: p.reference()?, bytes: p.comma()?.value(I32)? })
    }),
    ("wait", |p| Ok(Op::Wait { barrier: p.reference()? })),
    ("poll", |p| Ok(Op::Poll { barrier: p.reference()? })),
    ("mma", |p| {
        let (accumulator, a, b) =
            (p.reference()?, p.comma()?.reference()?, p.comma()?.reference()?);
        let (tf32, paired) = (p.cursor.eat("tf32"), p.cursor.eat("paired"));
        Ok(Op::Mma {
            accumulator,
            a,
            b,
            tf32,
            paired,
            scales: p.clause("scales", |p| Ok([p.reference()?, p.comma()?.reference()?]))?,
            metadata: p.clause("sparse", Parser::reference)?,
            accumulate: p.clause("accumulate", |p| p.value(None))?,
        })
    }),
    ("wait_mma", |p| Ok(Op::WaitMma { pending: p.pending()? })),
    ("set_registers", |p| Ok(Op::SetRegisters { count: p.cursor.count("a number of registers")? })),
    ("yield", |p| Ok(Op::Yield { values: p.yielded()? })),
];

/// What NumPy and Pallas call things that are spelt nothing like it here.
const OTHERS_NAMES: &[(&str, &str)] = &[
    ("sum", "reduce add %x axes [AXES]"),
    ("where", "select %c, %x, %y"),
    ("astype", "cast %x to TYPE"),
    ("matmul", "dot %x, %y"),
    ("arange", "iota [SIZE] axis 0"),
    ("zeros", "splat 0.0 [SHAPE]"),
    ("program_id", "block_index AXIS"),
];

/// Every word that can start an operation.
pub fn operation_names() -> impl Iterator<Item = &'static str> {
    (OPERATIONS.iter().map(|&(name, _)| name))
        .chain(UnaryOp::ALL.iter().map(|op| op.name()))
        .chain(BinaryOp::ALL.iter().map(|op| op.name()))
        .chain(CompareOp::ALL.iter().map(|op| op.name()))
        .chain(WITH_REGIONS.iter().map(|&(name, _)| name))
        .chain(["const"])
}

impl<'a> Parser<'a> {
    /// Reads an operation into the current region, and gives its results.
    pub(super) fn operation(&mut self) -> Parsed<Vec<Value>> {
        let word = self.cursor.take(Kind::Word, "an operation").map_err(|error| {
            match self.cursor.peek().kind {
                Kind::Number if self.cursor.rest()[1].kind == Kind::Newline => {
                    error.with_help("name a constant with `const`")
                }
                Kind::Name | Kind::Number => error.with_help(
                    "there are no operators, and an operation's name comes first: `add %x, %y`, \
                     `mul %x, 2` or `load %x[%i]`",
                ),
                _ => error,
            }
        })?;
        let (op, span) = match WITH_REGIONS.iter().find(|(name, _)| *name == word.text) {
            Some((_, syntax)) => syntax(self, word)?,
            None if word.text == "const" => return Ok(vec![self.constant()?]),
            None => (self.simple_operation(word)?, self.cursor.span_from(word)),
        };
        let inst = self.push(op, span);
        Ok(self.kernel.results(inst).to_vec())
    }

    fn simple_operation(&mut self, word: Token) -> Parsed<Op> {
        if let Some((_, syntax)) = OPERATIONS.iter().find(|(name, _)| *name == word.text) {
            return syntax(self);
        }
        if let Some(&op) = UnaryOp::ALL.iter().find(|op| op.name() == word.text) {
            return self.value(None).map(|x| Op::Unary { op, x });
        }
        if let Some(&op) = BinaryOp::ALL.iter().find(|op| op.name() == word.text) {
            return self.pair().map(|(x, y)| Op::Binary { op, x, y });
        }
        if let Some(&op) = CompareOp::ALL.iter().find(|op| op.name() == word.text) {
            return self.pair().map(|(x, y)| Op::Compare { op, x, y });
        }
        let help = if self.cursor.at("=") {
            Some("a value's name starts with `%`".to_owned())
        } else if let Some((_, ours)) = OTHERS_NAMES.iter().find(|(name, _)| *name == word.text) {
            Some(format!("write `{ours}`"))
        } else {
            suggest(word.text, operation_names())
        };
        let message = format!("there is no operation {}", word.describe());
        Err(Diagnostic::error(codes::UNKNOWN_OPERATION, message)
            .at(self.cursor.span(word))
            .with_help(help.as_deref().unwrap_or("docs/language.md lists the operations")))
    }

    pub(super) fn after(&mut self, text: &str) -> Parsed<&mut Self> {
        self.cursor.expect(text).map(|()| self)
    }

    pub(super) fn comma(&mut self) -> Parsed<&mut Self> {
        self.after(",")
    }

    fn constant(&mut self) -> Parsed<Value> {
        if self.cursor.peek().kind == Kind::Name {
            let error = self.cursor.unexpected("a constant", &[]);
            return Err(error.with_help("use the value under the name that it has"));
        }
        self.value(None)
    }

    pub(super) fn combiner(&mut self) -> Parsed<BinaryOp> {
        let found = BinaryOp::ALL.iter().copied().find(|op| self.cursor.eat(op.name()));
        found.ok_or_else(|| {
            let error = self.cursor.unexpected("the operation to reduce with", &[]);
            error.with_help("write `add`, `mul`, `min`, `max`, `and`, `or` or `xor`")
        })
    }

    fn pending(&mut self) -> Parsed<u32> {
        self.cursor.count("the number to leave pending")
    }

    fn barriers(&mut self, count: Option<u32>) -> Parsed<Op> {
        let arrivals = self.cursor.count_after("arrivals", "a number of arrivals", 1)?;
        Ok(Op::Barriers { count, arrivals })
    }

    fn yielded(&mut self) -> Parsed<Vec<Value>> {
        let mut values = Vec::new();
        let mut more = !self.cursor.at_line_end() && !self.cursor.at("@");
        while more {
            let operand = self.tile_operand()?;
            values.push(self.typed_like(operand, self.wanted_yields.get(values.len()).copied()));
            more = self.cursor.eat(",");
        }
        Ok(values)
    }
}
