//! Operations with optional parts, and layouts.

use super::cursor::Parsed;
use super::lexer::Kind;
use super::parser::{I32, Parser};
use crate::{
    AtomicOp, Completion, Destination, DmaRange, DmaSide, Form, IndexedDma, NamedLayout, Op,
    OutOfRange, Remote, Sharing, Step, TmemLayout, Type,
};

impl Parser<'_> {
    /// What `read` makes of the words after `keyword`, if that is next.
    pub(super) fn clause<T>(
        &mut self,
        keyword: &str,
        read: impl FnOnce(&mut Self) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        self.cursor.eat(keyword).then(|| read(self)).transpose()
    }

    /// Items in parentheses.
    pub(super) fn list<T>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        self.cursor.expect("(")?;
        let mut items = Vec::new();
        while self.cursor.more_items(")", items.is_empty())? {
            items.push(read(self)?);
        }
        Ok(items)
    }

    pub(super) fn copy_in(&mut self, completion: Completion) -> Parsed<Op> {
        let (source, target) = (self.reference()?, self.comma()?.reference()?);
        let (barrier, rows) = (self.comma()?.reference()?, self.clause("rows", |p| p.value(I32))?);
        let partition = self.clause("partition", |p| p.cursor.count("an axis"))?;
        let is_shared = match partition {
            Some(_) => self.after("across").map(|_| true)?,
            None => self.cursor.eat("multicast"),
        };
        let axes = is_shared.then(|| self.cursor.counts("an axis of the cluster")).transpose()?;
        let is_cut = partition.is_some() && self.cursor.eat("cut");
        let sharing = axes.map(|axes| Sharing { axes, partition, is_cut });
        let predicate = self.clause("if", |p| p.value(None))?;
        Ok(Op::CopyIn { source, target, barrier, completion, rows, sharing, predicate })
    }

    pub(super) fn copy_out(&mut self) -> Parsed<Op> {
        Ok(Op::CopyOut {
            source: self.reference()?,
            target: self.comma()?.reference()?,
            rows: self.clause("rows", |p| p.value(I32))?,
            reduce: self.clause("reduce", Parser::combiner)?,
            predicate: self.clause("if", |p| p.value(None))?,
            deferred: self.cursor.eat("deferred"),
        })
    }

    pub(super) fn dma_ranges(&mut self) -> Parsed<Vec<DmaRange>> {
        std::iter::from_fn(|| self.clause("along", Parser::dma_range).transpose()).collect()
    }

    fn dma_range(&mut self) -> Parsed<DmaRange> {
        Ok(DmaRange {
            axis: self.cursor.count("an axis")?,
            from: self.after("from")?.value(I32)?,
            to: self.after("to")?.value(I32)?,
            count: self.after("count")?.value(I32)?,
            is_padded: self.cursor.eat("padded"),
        })
    }

    pub(super) fn indexed_dma(&mut self) -> Parsed<IndexedDma> {
        let (source, target) = (self.reference()?, self.comma()?.reference()?);
        let (semaphore, scatters) = (self.comma()?.reference()?, self.cursor.eat("scatter"));
        if !scatters && !self.cursor.eat("gather") {
            return Err(self.cursor.unexpected("`gather` or `scatter`", &["gather", "scatter"]));
        }
        Ok(IndexedDma {
            source,
            target,
            semaphore,
            scatters,
            indices: self.reference()?,
            range: self.clause("along", Parser::dma_range)?,
            ignored: self.clause("ignoring", |p| p.value(I32))?,
            adds: self.cursor.eat("add"),
        })
    }

    pub(super) fn destination(&mut self) -> Parsed<Option<Destination>> {
        self.clause("on", |p| {
            let device = p.clause("device", |p| p.value(I32))?;
            let core = p.clause("core", |p| p.value(I32))?;
            match device.or(core) {
                Some(_) => Ok(Destination { device, core }),
                None => Err(p.cursor.unexpected("`device` or `core`", &["device", "core"])),
            }
        })
    }

    pub(super) fn remote(&mut self) -> Parsed<Option<Remote>> {
        let Some(to) = self.destination()? else { return Ok(None) };
        Ok(Some(Remote { to, sent: self.after("sent")?.reference()? }))
    }

    pub(super) fn dma_side(&mut self) -> Parsed<DmaSide> {
        match self.cursor.eat("sent") {
            true => Ok(DmaSide::Sender),
            false => Ok(self.destination()?.map_or(DmaSide::Local, DmaSide::Receiver)),
        }
    }

    pub(super) fn gather(&mut self) -> Parsed<Op> {
        let (source, indices) = (self.reference()?, self.comma()?.value(I32)?);
        let axis = self.after("axis")?.cursor.count("an axis")?;
        let out_of_range = match self.clause("fill", |p| p.value_like(source))? {
            Some(fill) => OutOfRange::Fill(fill),
            None if self.cursor.eat("clip") => OutOfRange::Clip,
            None if self.cursor.eat("promised") => OutOfRange::Promised,
            None => {
                let error = self.cursor.unexpected("`fill`, `clip` or `promised`", &[]);
                return Err(error
                    .with_help("say what an index that is out of range gives, such as `fill 0`"));
            }
        };
        Ok(match self.kernel.ty(source) {
            Type::Tile(_) => Op::TileGather { x: source, indices, axis, out_of_range },
            _ => Op::Gather { source, indices, axis, out_of_range },
        })
    }

    pub(super) fn atomic(&mut self, fetch: bool) -> Parsed<Op> {
        let combiner = (!self.cursor.eat("swap")).then(|| self.combiner()).transpose()?;
        let target = self.reference()?;
        let value = self.comma()?.value_like(target)?;
        let op = match combiner {
            Some(op) => AtomicOp::Combine(op),
            None => self
                .clause("expecting", |p| p.value_like(target))?
                .map_or(AtomicOp::Swap, AtomicOp::CompareSwap),
        };
        Ok(Op::Atomic { op, target, value, fetch })
    }

    pub(super) fn ptx(&mut self) -> Parsed<Op> {
        let template = self.cursor.string("PTX in quotes")?;
        let operands =
            if self.cursor.at("(") { self.list(Parser::any_operand)? } else { Vec::new() };
        let results = self.clause("gives", |p| p.list(|p| p.cursor.dtype()))?.unwrap_or_default();
        let version = self.clause("version", |p| {
            let parts = p
                .cursor
                .peek()
                .text
                .split_once('.')
                .filter(|_| p.cursor.peek().kind == Kind::Number);
            let version =
                parts.and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
            let version =
                version.ok_or_else(|| p.cursor.unexpected("a version such as `8.3`", &[]))?;
            p.cursor.advance();
            Ok(version)
        })?;
        Ok(Op::Ptx { template, operands, results, version })
    }

    pub(super) fn tmem_layout(&mut self) -> TmemLayout {
        let is_next = |layout: &TmemLayout| layout.word().is_some_and(|it| self.cursor.eat(it));
        let mut named = [TmemLayout::Scales, TmemLayout::SplitScales].into_iter();
        named.find(is_next).unwrap_or(TmemLayout::Matrix)
    }

    pub(super) fn form(&mut self) -> Parsed<Form> {
        let declared = self.clause("layout", |p| match p.cursor.at("(") {
            true => p.steps().map(Form::Memory),
            false => p.register_layout().map(Form::Registers),
        })?;
        Ok(declared.unwrap_or(Form::Plain))
    }

    pub(super) fn steps(&mut self) -> Parsed<Vec<Step>> {
        self.list(|Parser { cursor, .. }| match () {
            () if cursor.eat("tile") => cursor.counts("a size").map(Step::Tile),
            () if cursor.eat("transpose") => cursor.counts("an axis").map(Step::Transpose),
            () if cursor.eat("reshape") => cursor.counts("a size").map(Step::Reshape),
            () if cursor.eat("swizzle") => cursor.count("a number of bytes").map(Step::Swizzle),
            () => {
                let steps = ["tile", "transpose", "reshape", "swizzle"];
                Err(cursor.unexpected("`tile`, `transpose`, `reshape` or `swizzle`", &steps))
            }
        })
    }

    pub(super) fn register_layout(&mut self) -> Parsed<NamedLayout> {
        let cursor = &mut self.cursor;
        if cursor.eat("strided") {
            return cursor.count("the neighbours in a lane").map(NamedLayout::Strided);
        }
        if cursor.eat("lanes") {
            cursor.expect("[")?;
            let mut bases = Vec::new();
            while cursor.more_items("]", bases.is_empty())? {
                bases.push(cursor.counts("a position")?);
            }
            return Ok(NamedLayout::Lanes(bases));
        }
        let named = NamedLayout::PLAIN.into_iter().find(|layout| cursor.eat(&layout.to_string()));
        named.ok_or_else(|| {
            cursor.unexpected("a register layout", &[]).with_help(
                "write `wgmma`, `wgmma_transposed`, `wgmma_row`, `wgmma_column`, `replicated`, `strided N` or `lanes [...]`",
            )
        })
    }
}
