//! The text of types, attributes and locations. Bytecode holds a dialect's own in this form too.

use super::{Attribute, Attributes, DYNAMIC, Files, Float, Result, Type, deeper, malformed};
use rustc_hash::FxHashMap;
use smalti_diag::{Diagnostic, Span};
use smalti_tensor::number::encode;
use std::rc::Rc;

#[derive(Default)]
pub(super) struct Parser<'a> {
    text: &'a str,
    pub at: usize,
    depth: usize,
    /// Where each alias is defined. Those of locations come after their uses.
    definitions: FxHashMap<&'a str, usize>,
    aliases: FxHashMap<&'a str, Attribute>,
    files: Files,
}

/// Tokens.
impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Parser<'a> {
        Parser { text, ..Parser::default() }
    }

    pub fn find_aliases(&mut self) {
        let mut start = 0;
        for line in self.text.split_inclusive('\n') {
            if line.trim_start().starts_with(['#', '!'])
                && let Some((name, _)) = line.split_once('=')
            {
                self.definitions.insert(name.trim(), start + name.len() + 1);
            }
            start += line.len();
        }
    }

    pub fn has_met_files(&self) -> bool {
        !self.files.0.is_empty()
    }

    /// What follows, after any spaces and comments.
    pub fn rest(&mut self) -> &'a str {
        loop {
            let rest = self.text[self.at..].trim_start();
            self.at = self.text.len() - rest.len();
            if !rest.starts_with("//") {
                return rest;
            }
            self.skip_line();
        }
    }

    pub fn skip_line(&mut self) {
        self.at = self.text[self.at..].find('\n').map_or(self.text.len(), |end| self.at + end);
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let is_next = self.rest().starts_with(token);
        self.at += if is_next { token.len() } else { 0 };
        is_next
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub fn expected(&mut self, what: &str) -> Diagnostic {
        malformed(match self.rest().chars().next() {
            Some(found) => format!("expected {what}, but found `{}`", found.escape_debug()),
            None => format!("expected {what}, but the module ends"),
        })
    }

    /// A name, with its sigil if it has one.
    pub fn word(&mut self) -> &'a str {
        let sigil = usize::from(self.rest().starts_with(['%', '#', '!', '^', '@']));
        self.take(sigil, |c| c.is_ascii_alphanumeric() || matches!(c, b'_' | b'.' | b'$'))
    }

    fn take(&mut self, skip: usize, belongs: impl Fn(u8) -> bool) -> &'a str {
        let rest = self.rest();
        let length = skip + rest.bytes().skip(skip).take_while(|&c| belongs(c)).count();
        self.at += length;
        &rest[..length]
    }

    pub fn integer(&mut self) -> Result<i64> {
        if self.eat("?") {
            return Ok(DYNAMIC);
        }
        let digits = self.take(0, |c| c.is_ascii_digit() || c == b'-');
        digits.parse().map_err(|_| self.expected("an integer"))
    }

    pub fn string(&mut self) -> Result<Rc<str>> {
        self.expect("\"")?;
        let (rest, mut bytes, mut at) = (&self.text[self.at..], Vec::new(), 0);
        loop {
            let (byte, length) = match rest.as_bytes()[at..] {
                [b'"', ..] => break,
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', byte @ (b'"' | b'\\'), ..] => (byte, 2),
                [b'\\', ..] => {
                    match rest.get(at + 1..at + 3).map(|it| u8::from_str_radix(it, 16)) {
                        Some(Ok(byte)) => (byte, 3),
                        _ => return Err(malformed("a string has an unknown escape")),
                    }
                }
                [] | [b'\n', ..] => return Err(malformed("a string has no closing quote")),
                [byte, ..] => (byte, 1),
            };
            bytes.push(byte);
            at += length;
        }
        self.at += at + 1;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    /// Items with commas between them, up to and with `close`.
    pub fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth = deeper(self.depth)?;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// Passes the angle brackets after a name, if it has any, and gives the whole from `start`.
    fn opaque(&mut self, start: usize) -> Result<Rc<str>> {
        let mut open = 0;
        while open > 0 || self.text[self.at..].starts_with('<') {
            let (mut length, rest) = (1, &self.text.as_bytes()[self.at..]);
            match rest {
                [] => return Err(self.expected("`>`")),
                [b'"', ..] => length = self.string().map(|_| 0)?,
                [b'-', b'>', ..] | [b'>', b'=', b' ', ..] => length = 2,
                [b'<', ..] => open += 1,
                [b'>', ..] => open -= 1,
                _ => length = self.text[self.at..].chars().next().map_or(1, char::len_utf8),
            }
            self.at += length;
        }
        Ok(self.text[start..self.at].trim_start().into())
    }

    fn alias(&mut self, name: &'a str) -> Result<Option<Attribute>> {
        if let Some(known) = self.aliases.get(name) {
            return Ok(Some(known.clone()));
        }
        let Some(&definition) = self.definitions.get(name) else { return Ok(None) };
        let here = std::mem::replace(&mut self.at, definition);
        let value = self.attribute()?;
        self.at = here;
        self.aliases.insert(name, value.clone());
        Ok(Some(value))
    }
}

/// Types.
impl Parser<'_> {
    pub fn ty(&mut self) -> Result<Type> {
        self.nested(Self::unnested_type)
    }

    /// The results of a function's type.
    pub fn function_results(&mut self) -> Result<Vec<Type>> {
        self.expect("(")?;
        self.list(")", Self::ty)?;
        self.expect("->")?;
        if self.eat("(") { self.list(")", Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    fn unnested_type(&mut self) -> Result<Type> {
        if self.rest().starts_with('(') {
            return self.function_results().map(|_| Type::Other("function".into()));
        }
        let (start, word) = (self.at, self.word());
        let digits = ["i", "si", "ui"].iter().find_map(|it| word.strip_prefix(it)?.parse().ok());
        if let Some(ty) = digits.map(Type::Int).or_else(|| Float::named(word).map(Type::Float)) {
            return Ok(ty);
        }
        // Within another of LLVM's types, the prefix is left out.
        let ty = match word.strip_prefix("!llvm.").unwrap_or(word) {
            "" => return Err(self.expected("a type")),
            "index" => return Ok(Type::Int(64)),
            "ptr" if !self.eat("<") => return Ok(Type::Pointer(0)),
            "ptr" => Type::Pointer(self.integer()? as u32),
            "vector" if self.eat("<") => Type::Vector(self.shape()?.into(), self.ty()?.into()),
            "memref" if self.eat("<") => self.memref()?,
            "struct" if self.eat("<(") => Type::Struct(self.list(")", Self::ty)?.into()),
            "array" if self.eat("<") => {
                let count = self.integer()? as usize;
                self.expect("x")?;
                Type::Array(count, self.ty()?.into())
            }
            _ => match self.alias(word)? {
                Some(Attribute::Type(ty)) => return Ok(ty),
                _ => return self.opaque(start).map(Type::Other),
            },
        };
        self.expect(">").map(|()| ty)
    }

    fn shape(&mut self) -> Result<Vec<i64>> {
        let mut shape = Vec::new();
        while self.rest().starts_with(|c: char| c.is_ascii_digit() || c == '?') {
            shape.push(self.integer()?);
            self.expect("x")?;
        }
        Ok(shape)
    }

    fn memref(&mut self) -> Result<Type> {
        let (shape, element) = (self.shape()?, self.ty()?);
        let (mut layout, mut space) = (Attribute::IdentityMap, None);
        while self.eat(",") {
            match self.attribute()? {
                it @ (Attribute::Number(_) | Attribute::Dialect(_)) => space = Some(it),
                it => layout = it,
            }
        }
        Ok(Type::memref(shape, element, &layout, space.as_ref()))
    }
}

/// Attributes.
impl<'a> Parser<'a> {
    pub fn attribute(&mut self) -> Result<Attribute> {
        self.nested(Self::unnested_attribute)
    }

    /// From after its opening brace.
    pub fn dictionary(&mut self) -> Result<Attributes> {
        let entry = |this: &mut Self| {
            let name =
                if this.rest().starts_with('"') { this.string()? } else { this.word().into() };
            Ok((name, if this.eat("=") { this.attribute()? } else { Attribute::Other }))
        };
        Ok(self.list("}", entry)?.into())
    }

    fn unnested_attribute(&mut self) -> Result<Attribute> {
        let (rest, start) = (self.rest(), self.at);
        if rest.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
            let literal = self.literal();
            let ty = if self.eat(":") { self.ty()? } else { Type::Int(64) };
            return number(literal, &ty).map(Attribute::Number);
        } else if rest.starts_with('"') || rest.starts_with("@\"") && self.eat("@") {
            return self.string().map(Attribute::String);
        } else if self.eat("[") {
            return Ok(Attribute::List(self.list("]", Self::attribute)?.into()));
        } else if self.eat("{") {
            return self.dictionary().map(Attribute::Dictionary);
        }
        Ok(match self.word() {
            "true" => Attribute::Number(1),
            "false" => Attribute::Number(0),
            "unit" => Attribute::Other,
            "loc" if self.eat("(") => Attribute::Location(self.closed_location()?),
            "dense" if self.eat("<") => self.dense()?,
            "array" if self.eat("<") => {
                let ty = self.ty()?;
                self.eat(":");
                Attribute::Numbers(self.list(">", |this| number(this.literal(), &ty))?.into())
            }
            "strided" if self.eat("<[") => {
                let strides = self.list("]", Self::integer)?.into();
                if self.eat(", offset:") {
                    self.integer()?;
                }
                self.expect(">").map(|()| Attribute::Strided(strides))?
            }
            "affine_map" => {
                let text = self.opaque(self.at)?;
                let sides = text.trim_matches(['<', '>']).split_once(" -> ");
                let is_identity = sides.is_some_and(|(from, to)| from == to);
                if is_identity { Attribute::IdentityMap } else { Attribute::Other }
            }
            word if word.starts_with('@') => Attribute::String(word[1..].into()),
            word if word.starts_with('#') => match self.alias(word)? {
                Some(value) => value,
                None => Attribute::Dialect(self.opaque(start)?),
            },
            _ => {
                self.at = start;
                Attribute::Type(self.ty()?)
            }
        })
    }

    fn literal(&mut self) -> &'a str {
        self.take(0, |c| c.is_ascii_alphanumeric() || matches!(c, b'.' | b'+' | b'-'))
    }

    fn dense(&mut self) -> Result<Attribute> {
        let (mut literals, mut blob) = (Vec::new(), None);
        while !self.eat(">") {
            if self.rest().starts_with('"') {
                blob = Some(self.string()?);
            } else if !(self.eat("[") || self.eat("]") || self.eat(",")) {
                match self.literal() {
                    "" => return Err(self.expected("a number")),
                    literal => literals.push(literal),
                }
            }
        }
        self.expect(":")?;
        let ty @ Type::Vector(..) = self.ty()? else { return Ok(Attribute::Other) };
        let Some(blob) = blob else {
            let numbers = literals.iter().map(|it| number(it, ty.element()));
            return numbers.collect::<Result<_>>().map(Attribute::Numbers);
        };
        let byte = |at| u8::from_str_radix(blob.get(at..at + 2)?, 16).ok();
        let bytes: Option<Vec<_>> = (2..blob.len()).step_by(2).map(byte).collect();
        Ok(dense_elements(&ty, &bytes.ok_or_else(|| malformed("dense elements aren't in hex"))?))
    }

    /// From after `loc(`. It is the innermost frame that has a file and a line.
    pub fn closed_location(&mut self) -> Result<Option<Span>> {
        let span = self.nested(Self::location)?;
        self.expect(")").map(|()| span)
    }

    fn location(&mut self) -> Result<Option<Span>> {
        if self.rest().starts_with('"') {
            let name = self.string()?;
            if self.eat("(") {
                return self.closed_location();
            }
            let line = if self.eat(":") { self.integer()? } else { 0 };
            self.take(0, |c| b"0123456789: to".contains(&c));
            return Ok(self.files.span(&name, line as u64));
        }
        match self.word() {
            "unknown" => Ok(None),
            "callsite" if self.eat("(") => {
                let callee = self.nested(Self::location)?;
                self.expect("at")?;
                Ok(callee.or(self.closed_location()?))
            }
            "fused" => {
                self.opaque(self.at)?;
                self.expect("[")?;
                let parts = self.list("]", |this| this.nested(Self::location))?;
                Ok(parts.into_iter().flatten().next())
            }
            word => match self.alias(word)? {
                Some(Attribute::Location(span)) => Ok(span),
                _ => Err(malformed(format!("no location is called `{word}`"))),
            },
        }
    }
}

/// The bits of a literal.
fn number(literal: &str, ty: &Type) -> Result<i64> {
    let bits = match (literal, literal.strip_prefix("0x"), ty) {
        ("true", ..) => Some(1),
        ("false", ..) => Some(0),
        (_, Some(hex), _) => u64::from_str_radix(hex, 16).ok(),
        (_, _, Type::Float(float)) => match (float.dtype(), literal.parse()) {
            (Some(dtype), Ok(value)) => Some(encode(dtype, value)),
            (None, Ok(_)) => return Err(super::unsupported(format_args!("a constant `{ty}`"))),
            _ => None,
        },
        _ => literal.parse::<i64>().map(|it| it as u64).or_else(|_| literal.parse()).ok(),
    };
    bits.map(|it| it as i64).ok_or_else(|| malformed(format!("`{literal}` isn't an `{ty}`")))
}

/// From the bytes in which MLIR stores them: whole ones for each element, but a bit for an `i1`.
pub(super) fn dense_elements(ty: &Type, bytes: &[u8]) -> Attribute {
    let (Ok((count, _)), Ok(bits @ ..=64)) = (ty.scalars(), ty.bits()) else {
        return Attribute::Other;
    };
    Attribute::Numbers(match (bits, bytes) {
        (1, [0 | 0xff]) => [i64::from(bytes[0] & 1)].into(),
        (1, _) if bytes.len() == count.div_ceil(8) => {
            (0..count).map(|at| i64::from(bytes[at / 8] >> (at % 8) & 1)).collect()
        }
        _ => little_endian(bytes, bits),
    })
}

pub(super) fn little_endian(bytes: &[u8], bits: u32) -> Rc<[i64]> {
    let element = |bytes| super::sign_extended(smalti_tensor::number::read_raw(bytes) as i64, bits);
    bytes.chunks_exact(bits.div_ceil(8) as usize).map(element).collect()
}
