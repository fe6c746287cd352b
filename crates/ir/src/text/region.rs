//! The syntax of operations that have regions. The span of each stops before them.

use super::cursor::Parsed;
use super::lexer::{Kind, Token};
use super::parser::{I32, Parser};
use crate::{Argument, Op, Value};
use smalti_diag::Span;
use smalti_tensor::DType;

type Syntax = for<'a> fn(&mut Parser<'a>, Token<'a>) -> Parsed<(Op, Span)>;

pub(super) const WITH_REGIONS: &[(&str, Syntax)] = &[
    ("for", |p, word| p.for_loop(word)),
    ("while", |p, word| p.while_loop(word)),
    ("if", |p, word| p.branch(word)),
    ("scope", |p, word| {
        let body = p.kernel.add_region();
        p.region(body, &[], Vec::new())?;
        Ok((Op::Scope { body }, p.cursor.span(word)))
    }),
    ("warp_map", |p, word| {
        let name = p.cursor.take(Kind::Name, "the name of the warp's index, such as `%warp`")?;
        let auto_barriers = !p.cursor.eat("no_auto_barriers");
        let (span, body) = (p.cursor.span_from(word), p.kernel.add_warp_body());
        p.region(body, &[name], Vec::new())?;
        Ok((Op::WarpMap { body, auto_barriers }, span))
    }),
    ("custom", |p, word| p.custom(word)),
];

impl<'a> Parser<'a> {
    /// `carry(...)`, if it is there. It adds to `names`.
    fn carried(&mut self, names: &mut Vec<Token<'a>>) -> Parsed<Vec<Value>> {
        if !self.cursor.eat("carry") {
            return Ok(Vec::new());
        }
        self.list(|p| {
            names.push(p.cursor.take(Kind::Name, "a carried value's name")?);
            p.after("=")?.value(None)
        })
    }

    fn while_loop(&mut self, word: Token) -> Parsed<(Op, Span)> {
        let (condition, mut names) = (self.value(Some(DType::Bool))?, Vec::new());
        let init = self.carried(&mut names)?;
        let (span, body) = (self.cursor.span_from(word), self.kernel.add_while_body(&init));
        self.region(body, &names, [&[condition], &init[..]].concat())?;
        Ok((Op::While { condition, init, body }, span))
    }

    fn custom(&mut self, word: Token) -> Parsed<(Op, Span)> {
        let mut names = Vec::new();
        let arguments = self.list(|p| {
            names.push(p.cursor.take(Kind::Name, "the body's name for an argument")?);
            Ok(Argument { value: p.after("=")?.any_operand()?, form: p.form()? })
        })?;
        let results = match self.cursor.eat_across_lines("gives") {
            true => self.list(|p| Ok((p.cursor.array()?, p.form()?)))?,
            false => Vec::new(),
        };
        let (span, body) = (self.cursor.span_from(word), self.kernel.add_custom_body(&arguments));
        let model = |(array, _): &(crate::Array, _)| {
            self.kernel.constant(crate::Literal::new(array.dtype, 0))
        };
        let wanted = results.iter().map(model).collect();
        self.region(body, &names, wanted)?;
        Ok((Op::Custom { arguments, results, body }, span))
    }

    fn for_loop(&mut self, word: Token) -> Parsed<(Op, Span)> {
        let mut names = vec![self.cursor.take(Kind::Name, "the index's name, such as `%i`")?];
        let (start, end) = (self.after("=")?.value(I32)?, self.after("to")?.value(I32)?);
        let step = self.cursor.count_after("step", "a step", 1)?;
        let init = self.carried(&mut names)?;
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
