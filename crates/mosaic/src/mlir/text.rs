//! Reads MLIR's generic form, in which every operation is spelt alike:
//!
//! ```text
//! %2 = "arith.addi"(%0, %1) <{overflowFlags = #arith.overflow<none>}> : (i32, i32) -> i32
//! ```

use super::syntax::Parser;
use super::{Module, Op, Region, Result, Type, ValueId, define, malformed, several_blocks};
use rustc_hash::FxHashMap;
use smalti_diag::{Source, Span};
use std::ops::Range;

pub(super) fn read(name: &str, bytes: &[u8]) -> Result<Module> {
    let text = String::from_utf8_lossy(bytes);
    let text = &*text;
    let mut parser = Parser::new(text);
    parser.find_aliases();
    let mut reader = Reader {
        source: Source::new(name, text.to_owned()),
        line_starts: text.match_indices('\n').map(|it| it.0 + 1).collect(),
        names: FxHashMap::default(),
        scope: Vec::new(),
        types: Vec::new(),
    };
    match reader.module(&mut parser) {
        Ok(mut root) => {
            if parser.has_met_files() {
                forget_lines_in(name, &mut root);
            }
            Ok(Module { root, types: reader.types })
        }
        Err(error) => Err(error.at(reader.line_at(parser.at.min(text.trim_end().len())))),
    }
}

/// Where a module has its author's lines, an operation with none counts as part of the one before.
fn forget_lines_in(file: &str, op: &mut Op) {
    op.span.take_if(|span| span.file() == file);
    op.regions.iter_mut().flat_map(|it| &mut it.ops).for_each(|op| forget_lines_in(file, op));
}

struct Reader<'a> {
    source: Source,
    /// Of every line but the first.
    line_starts: Vec<usize>,
    names: FxHashMap<&'a str, Range<ValueId>>,
    /// The keys of `names`, oldest first.
    scope: Vec<&'a str>,
    types: Vec<Type>,
}

impl<'a> Reader<'a> {
    fn line_at(&self, at: usize) -> Span {
        self.source.span(self.line_starts.partition_point(|&start| start <= at) as u32 + 1, 0, 0)
    }

    fn module(&mut self, parser: &mut Parser<'a>) -> Result<Op> {
        let skip_aliases = |parser: &mut Parser| {
            while parser.rest().starts_with(['#', '!']) {
                parser.skip_line();
            }
        };
        skip_aliases(parser);
        let root = self.op(parser)?;
        skip_aliases(parser);
        if parser.rest().is_empty() { Ok(root) } else { Err(parser.expected("one module alone")) }
    }

    fn op(&mut self, parser: &mut Parser<'a>) -> Result<Op> {
        let (has_results, start) = (parser.rest().starts_with('%'), parser.at);
        let group =
            |it: &mut Parser<'a>| Ok((it.word(), if it.eat(":") { it.integer()? } else { 1 }));
        let groups = if has_results { parser.list("=", group)? } else { Vec::new() };
        if parser.rest().starts_with(char::is_alphabetic) {
            let name = parser.word();
            return Err(malformed(format!("`{name}` is in a custom form, not MLIR's generic one")));
        } else if !parser.rest().starts_with('"') {
            return Err(parser.expected("an operation"));
        }
        let name = parser.string()?;
        parser.expect("(")?;
        let operands = parser.list(")", |parser| self.operand(parser))?;
        if parser.eat("[") {
            return Err(several_blocks());
        }
        let mut attributes = Vec::new();
        if parser.eat("<{") {
            attributes.extend_from_slice(&parser.dictionary()?);
            parser.expect(">")?;
        }
        let mut regions = Vec::new();
        if parser.eat("(") {
            regions = parser.list(")", |parser| parser.nested(|parser| self.region(parser)))?;
        }
        if parser.eat("{") {
            attributes.extend_from_slice(&parser.dictionary()?);
        }
        parser.expect(":")?;
        let results = define(&mut self.types, parser.function_results()?)?;
        let mut next = results.start;
        for (name, count) in groups {
            if !(1..=(results.end - next) as i64).contains(&count) {
                return Err(malformed(format!("`{name}` names more results than there are")));
            }
            self.name(name, next..next + count as usize)?;
            next += count as usize;
        }
        let span = if parser.eat("loc(") { parser.closed_location()? } else { None };
        let span = span.or_else(|| Some(self.line_at(start)));
        Ok(Op { name, operands, results, attributes: attributes.into(), regions, span })
    }

    fn operand(&self, parser: &mut Parser<'a>) -> Result<ValueId> {
        let name = parser.word();
        let index = if parser.eat("#") { parser.integer()? } else { 0 };
        let value = self.names.get(name).and_then(|group| group.clone().nth(index as usize));
        value.ok_or_else(|| malformed(format!("no value here is called `{name}`")))
    }

    fn name(&mut self, name: &'a str, values: Range<ValueId>) -> Result<()> {
        self.scope.push(name);
        match self.names.insert(name, values) {
            Some(_) => Err(malformed(format!("`{name}` names two values"))),
            None => Ok(()),
        }
    }

    fn region(&mut self, parser: &mut Parser<'a>) -> Result<Region> {
        parser.expect("{")?;
        let (outer, first) = (self.scope.len(), self.types.len());
        if parser.rest().starts_with('^') {
            parser.word();
            if parser.eat("(") {
                parser.list(")", |parser| self.argument(parser))?;
            }
            parser.expect(":")?;
        }
        let mut region = Region { arguments: first..self.types.len(), ops: Vec::new() };
        while !parser.eat("}") {
            if parser.rest().starts_with('^') {
                return Err(several_blocks());
            }
            region.ops.push(self.op(parser)?);
        }
        for name in self.scope.drain(outer..) {
            self.names.remove(name);
        }
        Ok(region)
    }

    fn argument(&mut self, parser: &mut Parser<'a>) -> Result<()> {
        let name = parser.word();
        parser.expect(":")?;
        let value = define(&mut self.types, [parser.ty()?])?;
        if parser.eat("loc(") {
            parser.closed_location()?;
        }
        self.name(name, value)
    }
}
