//! The syntax of each operation.

use super::cursor::{Parsed, suggest};
use super::lexer::{Kind, Token};
use super::parser::Parser;
use crate::{BinaryOp, CompareOp, Completion, Op, Type, UnaryOp, Value};
use smalti_diag::{Diagnostic, Span, codes};
use smalti_tensor::DType;

const I32: Option<DType> = Some(DType::I32);

/// Reads what follows an operation's name.
type Syntax = fn(&mut Parser) -> Parsed<Op>;

/// Every operation that has no region and is not in a family of [`crate::scalar_op`].
const OPERATIONS: &[(&str, Syntax)] = &[
    ("block_index", |p| Ok(Op::BlockIndex { axis: p.cursor.count("an axis")? })),
    ("thread_index", |_| Ok(Op::ThreadIndex)),
    ("select", |p| {
        let condition = p.value(None)?;
        let (x, y) = p.comma()?.pair()?;
        Ok(Op::Select { condition, x, y })
    }),
    ("cast", |p| Ok(Op::Cast { x: p.value(None)?, dtype: p.after("to")?.cursor.dtype()? })),
    ("splat", |p| {
        let x = p.operand()?;
        Ok(Op::Splat { x: p.typed(x, None), shape: p.cursor.counts("a size")? })
    }),
    ("iota", |p| {
        let shape = p.cursor.counts("a size")?;
        Ok(Op::Iota { shape, axis: p.after("axis")?.cursor.count("an axis")? })
    }),
    ("smem", |p| Ok(Op::Smem { array: p.cursor.array()? })),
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
        Ok(Op::Reshape { x: p.value(None)?, shape: p.after("to")?.cursor.counts("a size")? })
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
    ("store", |p| {
        let target = p.reference()?;
        let value = p.comma()?.tile_operand()?;
        Ok(Op::Store { target, value: p.typed_like(value, Some(target)) })
    }),
    ("copy_async", |p| p.copy_in(Completion::Arrival)),
    ("copy_async_tx", |p| p.copy_in(Completion::Bytes)),
    ("copy_out", |p| Ok(Op::CopyOut { source: p.reference()?, target: p.comma()?.reference()? })),
    ("wait_copy_out", |p| Ok(Op::WaitCopyOut { pending: p.pending()?, reads_only: false })),
    ("wait_copy_out_reads", |p| Ok(Op::WaitCopyOut { pending: p.pending()?, reads_only: true })),
    ("commit_smem", |_| Ok(Op::CommitSmem)),
    ("arrive", |p| Ok(Op::Arrive { barrier: p.reference()? })),
    ("arrive_expect_tx", |p| {
        Ok(Op::ArriveExpectTx { barrier: p.reference()?, bytes: p.comma()?.value(I32)? })
    }),
    ("complete_tx", |p| {
        Ok(Op::CompleteTx { barrier: p.reference()?, bytes: p.comma()?.value(I32)? })
    }),
    ("wait", |p| Ok(Op::Wait { barrier: p.reference()? })),
    ("mma", |p| {
        let accumulator = p.reference()?;
        Ok(Op::Mma { accumulator, a: p.comma()?.reference()?, b: p.comma()?.reference()? })
    }),
    ("wait_mma", |p| Ok(Op::WaitMma { pending: p.pending()? })),
    ("set_registers", |p| Ok(Op::SetRegisters { count: p.cursor.count("a number of registers")? })),
    ("yield", |p| p.yielded()),
];

/// Every word that can start an operation.
pub fn operation_names() -> impl Iterator<Item = &'static str> {
    (OPERATIONS.iter().map(|&(name, _)| name))
        .chain(UnaryOp::ALL.iter().map(|op| op.name()))
        .chain(BinaryOp::ALL.iter().map(|op| op.name()))
        .chain(CompareOp::ALL.iter().map(|op| op.name()))
        .chain(["const", "for", "if", "scope"])
}

impl<'a> Parser<'a> {
    /// Reads an operation into the current region, and gives its results.
    pub(super) fn operation(&mut self) -> Parsed<Vec<Value>> {
        let word = self.cursor.take(Kind::Word, "an operation").map_err(|error| {
            match self.cursor.peek().kind {
                Kind::Number => error.with_help("name a constant with `const`"),
                _ => error,
            }
        })?;
        // The span of an operation with regions stops before them.
        let (op, span) = match word.text {
            "const" => return Ok(vec![self.constant()?]),
            "for" => self.for_loop(word)?,
            "if" => self.branch(word)?,
            "scope" => {
                let body = self.kernel.add_region();
                self.region(body, &[], Vec::new())?;
                (Op::Scope { body }, self.cursor.span(word))
            }
            _ => (self.simple_operation(word)?, self.cursor.span_from(word)),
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
        } else {
            suggest(word.text, operation_names())
        };
        let message = format!("there is no operation {}", word.describe());
        Err(Diagnostic::error(codes::UNKNOWN_OPERATION, message)
            .at(self.cursor.span(word))
            .with_help(help.as_deref().unwrap_or("the language reference lists the operations")))
    }

    fn after(&mut self, text: &str) -> Parsed<&mut Self> {
        self.cursor.expect(text).map(|()| self)
    }

    fn comma(&mut self) -> Parsed<&mut Self> {
        self.after(",")
    }

    fn constant(&mut self) -> Parsed<Value> {
        if self.cursor.peek().kind == Kind::Name {
            let error = self.cursor.unexpected("a constant", &[]);
            return Err(error.with_help("use the value under the name that it has"));
        }
        self.value(None)
    }

    fn combiner(&mut self) -> Parsed<BinaryOp> {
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

    fn copy_in(&mut self, completion: Completion) -> Parsed<Op> {
        let (source, target) = (self.reference()?, self.comma()?.reference()?);
        Ok(Op::CopyIn { source, target, barrier: self.comma()?.reference()?, completion })
    }

    fn yielded(&mut self) -> Parsed<Op> {
        let mut values = Vec::new();
        let mut more = !self.cursor.at_line_end() && !self.cursor.at("@");
        while more {
            let operand = self.tile_operand()?;
            values.push(self.typed_like(operand, self.wanted_yields.get(values.len()).copied()));
            more = self.cursor.eat(",");
        }
        Ok(Op::Yield { values })
    }

    fn for_loop(&mut self, word: Token) -> Parsed<(Op, Span)> {
        let mut names = vec![self.cursor.take(Kind::Name, "the index's name, such as `%i`")?];
        let (start, end) = (self.after("=")?.value(I32)?, self.after("to")?.value(I32)?);
        let step = self.cursor.count_after("step", "a step", 1)?;
        let mut init = Vec::new();
        if self.cursor.eat("carry") {
            self.cursor.expect("(")?;
            while self.cursor.more_items(")", init.is_empty())? {
                names.push(self.cursor.take(Kind::Name, "a carried value's name")?);
                init.push(self.after("=")?.value(None)?);
            }
        }
        if !self.cursor.at("{") {
            return Err(self.cursor.unexpected("`{`", &["step", "carry"]));
        }
        let (span, body) = (self.cursor.span_from(word), self.kernel.add_loop_body(&init));
        self.region(body, &names, init.clone())?;
        Ok((Op::For { start, end, step, init, body }, span))
    }

    fn branch(&mut self, word: Token) -> Parsed<(Op, Span)> {
        let condition = self.value(None)?;
        let span = self.cursor.span_from(word);
        let (then, otherwise) = (self.kernel.add_region(), self.kernel.add_region());
        self.region(then, &[], Vec::new())?;
        if self.cursor.eat_across_lines("else") {
            self.region(otherwise, &[], self.kernel.yields(then).to_vec())?;
        }
        Ok((Op::If { condition, then, otherwise }, span))
    }
}
