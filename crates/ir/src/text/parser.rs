//! Statements and regions, and going on after an error.

use super::cursor::{Cursor, Parsed};
use super::lexer::{Kind, Token};
use super::names::Names;
use crate::{Inst, Kernel, Op, Region, Type, Value, limits};
use rustc_hash::FxHashMap;
use smalti_diag::{Diagnostic, Error, Result, Source, Span, codes};
use smalti_tensor::DType;

pub(super) const I32: Option<DType> = Some(DType::I32);

pub(super) struct Parser<'a> {
    pub cursor: Cursor<'a>,
    pub kernel: Kernel,
    pub names: Names<'a>,
    pub errors: Vec<Diagnostic>,
    /// Where operations go.
    region: Region,
    depth: usize,
    /// Values whose types the region must yield, as far as they are known.
    pub wanted_yields: Vec<Value>,
    /// The files that locations have named.
    files: FxHashMap<String, Source>,
}

impl<'a> Parser<'a> {
    pub fn new(source: &'a Source, text: &'a str) -> Parser<'a> {
        let kernel = Kernel::new("", source.span(1, 0, 0));
        Parser {
            cursor: Cursor::new(source, text),
            region: kernel.body(),
            kernel,
            names: Names::default(),
            errors: Vec::new(),
            depth: 0,
            wanted_yields: Vec::new(),
            files: FxHashMap::default(),
        }
    }

    pub fn file(mut self) -> Result<Kernel> {
        if let Err(error) = self.whole_kernel() {
            self.errors.push(error);
        }
        self.errors.truncate(limits::ERRORS);
        Error::if_any(self.errors)?;
        Ok(self.kernel)
    }

    fn whole_kernel(&mut self) -> Parsed {
        self.header()?;
        self.statements()?;
        if let Some(location) = self.location()? {
            self.kernel.span = location;
        }
        self.cursor.skip_newlines();
        if self.cursor.peek().kind == Kind::End {
            return Ok(());
        }
        let error = self.cursor.unexpected("the end of the text", &[]);
        Err(error.with_help("a file holds one kernel, which ends at its closing `}`"))
    }

    pub fn is_in_a_region(&self) -> bool {
        self.depth > 0
    }

    pub fn has_given_up(&self) -> bool {
        self.errors.len() >= limits::ERRORS
    }

    pub fn push(&mut self, op: Op, span: Span) -> Inst {
        self.kernel.push(self.region, op, span)
    }

    /// Fills `region` from `{ ... }`. `params` name its parameters.
    pub fn region(&mut self, region: Region, params: &[Token<'a>], wanted: Vec<Value>) -> Parsed {
        if self.depth == limits::NESTING {
            let message = format!("regions are nested more than {} deep", limits::NESTING);
            return Err(Diagnostic::error(codes::TEXT_LIMIT, message)
                .at(self.cursor.span(self.cursor.peek()))
                .with_help("merge conditions with `and`, or loops into one"));
        }
        let mark = self.names.enter();
        for (position, &name) in params.iter().enumerate() {
            self.define(name, self.kernel.region_params(region)[position]);
        }
        let outer_region = std::mem::replace(&mut self.region, region);
        let outer_wanted = std::mem::replace(&mut self.wanted_yields, wanted);
        self.depth += 1;
        let parsed = self.statements();
        self.depth -= 1;
        (self.region, self.wanted_yields) = (outer_region, outer_wanted);
        self.names.leave(mark);
        parsed
    }

    fn statements(&mut self) -> Parsed {
        let open = self.cursor.span(self.cursor.peek());
        self.cursor.expect("{")?;
        while !self.cursor.eat_across_lines("}") {
            self.cursor.skip_newlines();
            if self.cursor.peek().kind == Kind::End {
                let error = self.cursor.unexpected("`}`", &[]);
                return Err(error.with_label(open, "this is never closed"));
            }
            let mut names = Vec::new();
            let Err(error) = self.statement(&mut names) else { continue };
            self.cursor.skip_statement();
            // At the end of the text, every enclosing region would only add that it is unclosed.
            if self.cursor.peek().kind == Kind::End || self.has_given_up() {
                return Err(error);
            }
            self.errors.push(error);
            self.define_as_invalid(&names);
        }
        Ok(())
    }

    /// `names` is filled with the results' names even if the statement is refused.
    fn statement(&mut self, names: &mut Vec<Token<'a>>) -> Parsed {
        if self.cursor.peek().kind == Kind::Name {
            while names.is_empty() || self.cursor.eat(",") {
                names.push(self.cursor.take(Kind::Name, "a result's name")?);
            }
            self.cursor.expect("=")?;
        }
        let (first_inst, errors) = (self.kernel.insts(self.region).len(), self.errors.len());
        let word = self.cursor.peek();
        let results = self.operation()?;
        if let Some(location) = self.location()? {
            let with_slices = self.kernel.insts(self.region)[first_inst..].to_vec();
            with_slices.into_iter().for_each(|inst| self.kernel.set_span(inst, location.clone()));
        }
        if !self.cursor.at_line_end() {
            return Err(self.cursor.unexpected("the end of the line", &["else", "arrivals"]));
        }
        if results.len() == names.len() {
            names.iter().zip(results).for_each(|(&name, result)| self.define(name, result));
        } else if self.errors.len() > errors {
            self.define_as_invalid(names);
        } else {
            return Err(self.wrong_result_count(word, &results, names.len()));
        }
        Ok(())
    }

    fn define_as_invalid(&mut self, names: &[Token<'a>]) {
        for &name in names {
            if !self.names.is_visible(&name.text[1..]) {
                let value = self.kernel.invalid_value();
                self.define(name, value);
            }
        }
    }

    fn wrong_result_count(&self, word: Token, results: &[Value], named: usize) -> Diagnostic {
        let count = |n: usize, noun: &str| format!("{n} {noun}{}", if n == 1 { "" } else { "s" });
        let (has, named) = (count(results.len(), "result"), count(named, "name"));
        let help = match (word.text, results.len()) {
            ("for" | "while", _) => "name one result for each value in `carry(...)`",
            ("if" | "scope", _) => "name one result for each value that the region yields",
            ("custom" | "ptx", 1..) => "name one result for each type in `gives (...)`",
            (_, 0) => "remove the names and the `=`",
            _ => "start the line with `%name =`",
        };
        let message = format!("`{}` has {has}, but is given {named}", word.text);
        Diagnostic::error(codes::RESULT_COUNT, message).at(self.cursor.span(word)).with_help(help)
    }

    /// `@ "file":line`, if it is there.
    pub fn location(&mut self) -> Parsed<Option<Span>> {
        if !self.cursor.eat("@") {
            return Ok(None);
        }
        let file = self.cursor.string("a file's name in quotes")?;
        self.cursor.expect(":")?;
        let line = self.cursor.count("a line number")?;
        let source = self.files.entry(file).or_insert_with_key(|file| Source::on_disk(file));
        Ok(Some(source.span(line, 0, 0)))
    }

    pub fn is_invalid(&self, value: Value) -> bool {
        *self.kernel.ty(value) == Type::Invalid
    }
}
