//! Function bodies: statements and operands.

use super::lexer::Token;
use super::parser::{Parsed, Parser, storage};
use super::*;
use std::borrow::Cow;

impl<'a> Parser<'a> {
    pub(super) fn scope(&mut self) -> Parsed<Vec<Statement<'a>>> {
        self.expect('{')?;
        let mut statements = Vec::new();
        loop {
            statements.extend(self.lexer.promises.drain(..).map(Statement::Promise));
            if self.eat_symbol('}') {
                return Ok(statements);
            }
            match self.token {
                Token::Symbol('{') => statements.push(Statement::Scope(self.nested(Self::scope)?)),
                Token::Symbol(';') => self.bump(),
                Token::Directive("pragma") => self.skip_past(';')?,
                Token::Directive("loc") => statements.push(self.loc()?),
                Token::Directive(name) if storage(name).is_some() => {
                    let variables = self.declaration()?.into_iter();
                    statements.extend(variables.map(|it| Statement::Declare(Box::new(it))));
                }
                Token::Directive(name) => {
                    return Err(self.unsupported(&format!("the directive `.{name:.40}`")));
                }
                Token::Word(_) | Token::Symbol('@') => {
                    statements.push(self.label_or_instruction()?)
                }
                _ => return Err(self.expected("an instruction or `}`")),
            }
        }
    }

    fn loc(&mut self) -> Parsed<Statement<'a>> {
        self.bump();
        let at = self.place()?;
        let (mut inlined_at, mut function) = (None, ("", 0));
        while self.eat_symbol(',') {
            if self.eat(Token::Word("inlined_at")) {
                inlined_at = Some(self.place()?);
            } else if self.eat(Token::Word("function_name")) {
                if let Token::Word(label) | Token::Directive(label) = self.token {
                    function.0 = label;
                }
                self.bump();
                if self.eat_symbol('+') {
                    function.1 = self.count()?;
                }
            } else {
                return Err(self.expected("`function_name` or `inlined_at`"));
            }
        }
        Ok(Statement::Loc { at, inlined_at, function })
    }

    fn place(&mut self) -> Parsed<Loc> {
        Ok(Loc { file: self.count()?, line: self.count()?, column: self.count()? })
    }

    fn label_or_instruction(&mut self) -> Parsed<Statement<'a>> {
        let guard = match self.eat_symbol('@') {
            false => None,
            true if self.eat_symbol('!') => Some(Operand::Not(self.word()?)),
            true => Some(Operand::Name(self.word()?, 0)),
        };
        let position = self.position;
        let opcode = self.word()?;
        if guard.is_none() && self.eat_symbol(':') {
            if self.eat(Token::Directive("callprototype")) {
                let (results, _, params) = (self.parameters()?, self.word()?, self.parameters()?);
                self.skip_past(';')?;
                return Ok(Statement::Prototype(opcode, Signature::new(&results, &params)));
            }
            if !self.eat(Token::Directive("branchtargets"))
                && !self.eat(Token::Directive("calltargets"))
            {
                return Ok(Statement::Label(opcode, position));
            }
            let targets = self.separated(Self::word)?;
            self.expect(';')?;
            return Ok(Statement::BranchTargets(opcode, targets));
        }
        // Blanks may come before any modifier, as they do in TileLang's inline PTX.
        let mut opcode = Cow::Borrowed(opcode);
        while let Token::Directive(modifier) = self.token {
            opcode.to_mut().extend([".", modifier]);
            self.bump();
        }
        let operands = self.operands_until(';')?;
        Ok(Statement::Instruction(Instruction { opcode, position, guard, operands }))
    }

    fn operands_until(&mut self, close: char) -> Parsed<Vec<Operand<'a>>> {
        if self.eat_symbol(close) {
            return Ok(Vec::new());
        }
        let operands = self.nested(|parser| parser.separated(Self::operand))?;
        self.expect(close)?;
        Ok(operands)
    }

    pub(super) fn operand(&mut self) -> Parsed<Operand<'a>> {
        let first = self.fold('|', Self::exclusive_or, |a, b| a | b)?;
        if !self.eat_symbol('|') {
            return Ok(first);
        }
        Ok(Operand::Pair(Box::new([first, self.sum()?])))
    }

    fn exclusive_or(&mut self) -> Parsed<Operand<'a>> {
        self.fold('^', |it| it.fold('&', Self::sum, |a, b| a & b), |a, b| a ^ b)
    }

    /// Whole numbers that `symbol` joins, or any one `term`.
    fn fold(
        &mut self,
        symbol: char,
        term: fn(&mut Self) -> Parsed<Operand<'a>>,
        combine: fn(u64, u64) -> u64,
    ) -> Parsed<Operand<'a>> {
        let mut total = term(self)?;
        while let Operand::Int(value) = &mut total
            && self.eat_symbol(symbol)
        {
            *value = combine(*value, self.integer(term)?);
        }
        Ok(total)
    }

    fn sum(&mut self) -> Parsed<Operand<'a>> {
        let mut total = self.product()?;
        while let Token::Symbol(sign @ ('+' | '-')) = self.token {
            self.bump();
            let term = self.integer(Self::product)?;
            let term = if sign == '-' { term.wrapping_neg() } else { term };
            match &mut total {
                Operand::Int(value) => *value = value.wrapping_add(term),
                Operand::Name(_, offset) | Operand::Generic(_, offset) => {
                    *offset = offset.wrapping_add(term as i64)
                }
                _ => return Err(self.unsupported("this constant expression")),
            }
        }
        Ok(total)
    }

    fn product(&mut self) -> Parsed<Operand<'a>> {
        self.fold('*', Self::atom, u64::wrapping_mul)
    }

    fn integer(&mut self, parse: fn(&mut Self) -> Parsed<Operand<'a>>) -> Parsed<u64> {
        match parse(self)? {
            Operand::Int(value) => Ok(value),
            _ => Err(self.expected("a whole number before this")),
        }
    }

    fn atom(&mut self) -> Parsed<Operand<'a>> {
        let token = self.token;
        let simple = match token {
            Token::Word("_") => Some(Operand::Sink),
            Token::Word("WARP_SZ") => Some(Operand::Int(32)),
            Token::Word(name) => Some(Operand::Name(name, 0)),
            Token::Number(text) => Some(number(text).ok_or_else(|| self.expected("a number"))?),
            Token::Symbol('!' | '-' | '~' | '{' | '[' | '(') => None,
            _ => return Err(self.expected("an operand")),
        };
        self.bump();
        if let Some(operand) = simple {
            return self.initial_operator(operand);
        }
        Ok(match token {
            Token::Symbol('!') => Operand::Not(self.word()?),
            Token::Symbol('~') => Operand::Int(!self.nested(|it| it.integer(Self::atom))?),
            Token::Symbol('{') => Operand::Vector(self.operands_until('}')?),
            Token::Symbol('[') => Operand::Address(self.operands_until(']')?),
            Token::Symbol('(') => match self.operands_until(')')? {
                items if matches!(items[..], [Operand::Int(_)]) => items[0].clone(),
                items => Operand::List(items),
            },
            _ => match self.nested(Self::atom)? {
                Operand::Int(value) => Operand::Int(value.wrapping_neg()),
                Operand::F32(bits) => Operand::F32(bits ^ (1 << 31)),
                Operand::F64(value) => Operand::F64(-value),
                Operand::Name(name, 0) => Operand::Minus(name),
                _ => return Err(self.expected("a number before this")),
            },
        })
    }

    /// `generic(a)` or `0xFF00(a)`, if `head` starts one. Otherwise `head` itself.
    fn initial_operator(&mut self, head: Operand<'a>) -> Parsed<Operand<'a>> {
        let applied = match head {
            Operand::Name("generic", _) if self.eat_symbol('(') => match self.nested(Self::sum)? {
                Operand::Name(name, offset) => Operand::Generic(name, offset),
                _ => return Err(self.expected("a variable's name before this")),
            },
            Operand::Int(mask) if self.eat_symbol('(') => {
                let Some(bit) = (0..64).step_by(8).find(|bit| mask == 0xFF << bit) else {
                    return Err(self.expected("a mask of one byte before this"));
                };
                Operand::Byte(bit, Box::new(self.nested(Self::sum)?))
            }
            _ => return Ok(head),
        };
        self.expect(')').map(|()| applied)
    }
}

pub(super) fn number(text: &str) -> Option<Operand<'static>> {
    let whole = |digits: &str, radix| {
        u64::from_str_radix(digits.strip_suffix('U').unwrap_or(digits), radix).ok()
    };
    Some(match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => Operand::Int(whole(&text[2..], 16)?),
        [b'0', b'b' | b'B', ..] => Operand::Int(whole(&text[2..], 2)?),
        [b'0', b'f' | b'F', ..] => Operand::F32(u32::from_str_radix(&text[2..], 16).ok()?),
        [b'0', b'd' | b'D', ..] => Operand::F64(f64::from_bits(whole(&text[2..], 16)?)),
        _ if text.contains(['.', 'e', 'E']) => Operand::F64(text.parse().ok()?),
        [b'0', ..] => Operand::Int(whole(text, 8)?),
        _ => Operand::Int(whole(text, 10)?),
    })
}
