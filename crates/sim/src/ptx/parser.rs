//! The module level: directives, variables and function headers.

use super::lexer::{Lexer, Token};
use super::*;
use crate::limits;
use smalti_diag::{Diagnostic, Source, codes};

pub(super) type Parsed<T> = Result<T, Diagnostic>;

pub fn parse<'a>(source: &'a Source, text: &'a str) -> Parsed<File<'a>> {
    let mut lexer = Lexer::new(text);
    let (token, position) = lexer.next();
    Parser { source, lexer, token, position, depth: 0 }.file()
}

#[derive(Clone)]
pub(super) struct Parser<'a> {
    source: &'a Source,
    pub lexer: Lexer<'a>,
    pub token: Token<'a>,
    pub position: Position,
    depth: usize,
}

impl<'a> Parser<'a> {
    pub fn bump(&mut self) {
        (self.token, self.position) = self.lexer.next();
    }

    pub fn eat(&mut self, token: Token) -> bool {
        let found = self.token == token;
        if found {
            self.bump();
        }
        found
    }

    pub fn eat_symbol(&mut self, symbol: char) -> bool {
        self.eat(Token::Symbol(symbol))
    }

    pub fn expect(&mut self, symbol: char) -> Parsed<()> {
        if self.eat_symbol(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    pub fn expected(&self, what: &str) -> Diagnostic {
        let found = match self.token {
            Token::Word(text) | Token::Number(text) => format!("`{text:.40}`"),
            Token::Directive(name) => format!("`.{name:.40}`"),
            Token::Text(_) => "a string".into(),
            Token::Symbol(symbol) => format!("`{}`", symbol.escape_debug()),
            Token::End => "the end of the file".into(),
        };
        Diagnostic::error(codes::PTX_SYNTAX, format!("expected {what}, found {found}"))
            .at(self.position.span(self.source))
            .with_help("give a whole PTX text file, as `nvcc -ptx` or Triton writes it")
    }

    pub fn unsupported(&self, what: &str) -> Diagnostic {
        Diagnostic::error(codes::UNSUPPORTED_PTX, format!("the simulator doesn't model {what}"))
            .at(self.position.span(self.source))
            .with_help("docs/modelled.md lists what it models")
    }

    fn over_limit(&self, message: String, help: &str) -> Diagnostic {
        Diagnostic::error(codes::SIMULATOR_LIMIT, message)
            .at(self.position.span(self.source))
            .with_help(help)
    }

    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == limits::NESTING {
            let message = format!("brackets nest more than {} deep", limits::NESTING);
            return Err(self.over_limit(message, "flatten the scopes"));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    pub fn word(&mut self) -> Parsed<&'a str> {
        let Token::Word(word) = self.token else { return Err(self.expected("a name")) };
        self.bump();
        Ok(word)
    }

    pub fn count(&mut self) -> Parsed<u32> {
        if let Token::Number(text) = self.token
            && let Some(Operand::Int(value)) = body::number(text)
            && let Ok(value) = u32::try_from(value)
        {
            self.bump();
            return Ok(value);
        }
        Err(self.expected("a whole number below 2^32"))
    }

    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_symbol(',') {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn skip_past(&mut self, symbol: char) -> Parsed<()> {
        while self.token != Token::End && self.token != Token::Symbol(symbol) {
            self.bump();
        }
        self.expect(symbol)
    }

    fn file(&mut self) -> Parsed<File<'a>> {
        let mut file = File { version: self.version()?, ..File::default() };
        while self.token != Token::End {
            let Token::Directive(name) = self.token else {
                return Err(self.expected("a directive"));
            };
            if storage(name).is_some() || matches!(name, "entry" | "func") {
                self.item(name, &mut file)?;
                continue;
            }
            match name {
                "target" => {
                    self.bump();
                    let position = self.position;
                    file.target = Some((self.separated(Self::word)?[0], position));
                }
                "address_size" => {
                    self.bump();
                    if !self.eat(Token::Number("64")) {
                        return Err(self.unsupported("addresses of any size but 64 bits"));
                    }
                }
                "visible" | "extern" | "weak" | "common" => self.bump(),
                "file" => file.files.push(self.source_file()?),
                "section" => self.skip_past('}')?,
                // A call to an alias is refused, as it has no body.
                "pragma" | "alias" => self.skip_past(';')?,
                _ => return Err(self.unsupported(&format!("the directive `.{name:.40}`"))),
            }
        }
        if file.target.is_none() {
            return Err(self.expected("a `.target` directive"));
        }
        Ok(file)
    }

    /// A function or a declaration. One that isn't modelled is set aside, as a kernel may not use it.
    fn item(&mut self, directive: &str, file: &mut File<'a>) -> Parsed<()> {
        let (start, is_entry) = (self.clone(), directive == "entry");
        let parsed = match storage(directive) {
            Some(_) => self.declaration().map(|variables| file.variables.extend(variables)),
            None => self.function(is_entry).map(|function| file.functions.push(function)),
        };
        match parsed {
            Err(cause) if cause.code() == codes::UNSUPPORTED_PTX => {
                *self = start;
                let Some(name) = self.skip_item() else { return Err(cause) };
                file.refused.push(Refused { name, is_entry, cause });
                Ok(())
            }
            parsed => parsed,
        }
    }

    /// The item's name, or None if its end can't be found.
    fn skip_item(&mut self) -> Option<&'a str> {
        let (mut name, mut depth) = (None, 0usize);
        loop {
            let token = self.token;
            self.bump();
            match token {
                Token::End => return None,
                Token::Word(word) if depth == 0 => name = name.or(Some(word)),
                Token::Symbol('(' | '{') => depth += 1,
                Token::Symbol(')' | '}') => depth = depth.checked_sub(1)?,
                _ => {}
            }
            if depth == 0 && matches!(token, Token::Symbol(';' | '}')) {
                self.eat_symbol(';');
                return name.filter(|_| matches!(self.token, Token::Directive(_) | Token::End));
            }
        }
    }

    fn version(&mut self) -> Parsed<(u32, u32)> {
        if self.eat(Token::Directive("version"))
            && let Token::Number(text) = self.token
            && let Some((Ok(major), Ok(minor))) =
                text.split_once('.').map(|(major, minor)| (major.parse(), minor.parse()))
        {
            self.bump();
            return Ok((major, minor));
        }
        Err(self.expected("`.version MAJOR.MINOR`"))
    }

    fn source_file(&mut self) -> Parsed<(u32, String)> {
        self.bump();
        let index = self.count()?;
        let Token::Text(name) = self.token else { return Err(self.expected("a file's name")) };
        self.bump();
        while self.eat_symbol(',') {
            self.bump();
        }
        Ok((index, name.replace("\\\"", "\"").replace("\\\\", "\\")))
    }

    fn function(&mut self, is_entry: bool) -> Parsed<Function<'a>> {
        self.bump();
        let results = if is_entry { Vec::new() } else { self.parameters()? };
        let position = self.position;
        let name = self.word()?;
        let params = self.parameters()?;
        let bounds = self.bounds()?;
        let body = if self.eat_symbol(';') { None } else { Some(self.scope()?) };
        Ok(Function { name, position, is_entry, results, params, bounds, body })
    }

    pub fn parameters(&mut self) -> Parsed<Vec<Variable<'a>>> {
        if !self.eat_symbol('(') || self.eat_symbol(')') {
            return Ok(Vec::new());
        }
        let params = self.separated(|parser| {
            let kind = parser.variable_kind()?;
            parser.variable(&kind)
        })?;
        self.expect(')')?;
        Ok(params)
    }

    fn bounds(&mut self) -> Parsed<Bounds> {
        let mut bounds = Bounds::default();
        while let Token::Directive(name) = self.token {
            let unknown = self.unsupported(&format!("the directive `.{name:.40}`"));
            self.bump();
            match name {
                "reqntid" => bounds.reqntid = Some(self.sizes()?),
                "maxntid" => bounds.maxntid = Some(self.sizes()?),
                "reqnctapercluster" => bounds.reqnctapercluster = Some(self.sizes()?),
                "maxnreg" => bounds.maxnreg = Some(self.count()?),
                "minnctapersm" => bounds.minnctapersm = Some(self.count()?),
                "maxclusterrank" => bounds.maxclusterrank = Some(self.count()?),
                "explicitcluster" => bounds.explicitcluster = true,
                "noreturn" => {}
                "pragma" => self.skip_past(';')?,
                _ => return Err(unknown),
            }
        }
        Ok(bounds)
    }

    fn sizes(&mut self) -> Parsed<[u32; 3]> {
        match self.separated(Self::count)?[..] {
            [x] => Ok([x, 1, 1]),
            [x, y] => Ok([x, y, 1]),
            [x, y, z] => Ok([x, y, z]),
            _ => Err(self.expected("at most three sizes")),
        }
    }

    pub fn declaration(&mut self) -> Parsed<Vec<Variable<'a>>> {
        let kind = self.variable_kind()?;
        let variables = self.separated(|parser| parser.variable(&kind))?;
        self.expect(';')?;
        Ok(variables)
    }

    /// The directives before a variable's name, as a variable with no name.
    fn variable_kind(&mut self) -> Parsed<Variable<'a>> {
        let found = if let Token::Directive(name) = self.token { storage(name) } else { None };
        let Some(storage) = found else { return Err(self.expected("a state space")) };
        self.bump();
        let (mut ty, mut align, mut elements, mut is_pointer) = (None, None, 1, false);
        while let Token::Directive(name) = self.token {
            match name {
                "align" => {
                    self.bump();
                    if !matches!(self.peek_count(), Some(n) if n.is_power_of_two() && n <= 1 << 16)
                    {
                        return Err(self.expected("a power of two up to 65536"));
                    }
                    // After `.ptr` it describes what the parameter points at.
                    align = if is_pointer { align } else { self.peek_count() };
                }
                "ptr" => is_pointer = true,
                "global" | "shared" | "const" | "local" if is_pointer => {}
                "v2" => elements = 2,
                "v4" => elements = 4,
                // Only a host would notice that a variable is managed.
                "attribute" => {
                    self.bump();
                    self.expect('(')?;
                    if !self.eat(Token::Directive("managed")) || self.token != Token::Symbol(')') {
                        return Err(self.unsupported("any attribute but `.managed`"));
                    }
                }
                _ if Ty::parse(name).is_some() => ty = Ty::parse(name),
                _ => return Err(self.unsupported(&format!("variables declared `.{name:.40}`"))),
            }
            self.bump();
        }
        let Some(ty) = ty else { return Err(self.expected("a type")) };
        let size = u64::from(ty.bytes()) * u64::from(elements);
        let align = align.map_or(size, u64::from);
        let (name, position, initial) = ("", self.position, Vec::new());
        Ok(Variable { name, position, storage, ty, elements, align, size, family: None, initial })
    }

    fn peek_count(&self) -> Option<u32> {
        let Token::Number(text) = self.token else { return None };
        text.parse().ok()
    }

    fn variable(&mut self, kind: &Variable<'a>) -> Parsed<Variable<'a>> {
        let mut variable = Variable { position: self.position, name: self.word()?, ..kind.clone() };
        if self.eat_symbol('<') {
            variable.family = Some(self.count()?);
            self.expect('>')?;
        }
        let mut is_unsized = false;
        while self.eat_symbol('[') {
            if self.token == Token::Symbol(']') {
                is_unsized = true;
            } else {
                let length = self.count()?;
                self.repeat(&mut variable, length.into())?;
            }
            self.expect(']')?;
        }
        let initial = if self.eat_symbol('=') { Some(self.operand()?) } else { None };
        if is_unsized {
            let length = match &initial {
                Some(Operand::Vector(items)) => items.len(),
                other => other.iter().len(),
            };
            self.repeat(&mut variable, length as u64)?;
        }
        initial.into_iter().for_each(|it| flatten(it, &mut variable.initial));
        Ok(variable)
    }

    fn repeat(&self, variable: &mut Variable, length: u64) -> Parsed<()> {
        variable.size *= length;
        if variable.size > limits::VARIABLE_BYTES {
            let (name, limit) = (variable.name, limits::VARIABLE_BYTES);
            let message = format!("`{name:.40}` takes more than {limit} bytes");
            return Err(self.over_limit(message, "pass the data in a buffer"));
        }
        Ok(())
    }
}

/// The manual pads a short inner list with zeros, but ptxas goes straight on to the next.
fn flatten<'a>(operand: Operand<'a>, into: &mut Vec<Operand<'a>>) {
    match operand {
        Operand::Vector(items) => items.into_iter().for_each(|item| flatten(item, into)),
        other => into.push(other),
    }
}

pub(super) fn storage(directive: &str) -> Option<Storage> {
    Some(match directive {
        "reg" => Storage::Register,
        "param" => Storage::Param,
        "shared" => Storage::Shared,
        "local" => Storage::Local,
        "global" => Storage::Global,
        "const" => Storage::Const,
        _ => return None,
    })
}
