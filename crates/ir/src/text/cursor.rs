//! Moving through tokens, and the small pieces of grammar that need no kernel.

use super::lexer::{Kind, Token, tokenize, unquote};
use crate::{Array, Shape};
use smalti_diag::{Diagnostic, Source, Span, closest, codes};
use smalti_tensor::DType;

pub(super) type Parsed<T = ()> = Result<T, Diagnostic>;

pub(super) struct Cursor<'a> {
    source: &'a Source,
    tokens: Vec<Token<'a>>,
    position: usize,
}

/// "did you mean …?", if a candidate is near `word`.
pub(super) fn suggest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    // Comparing takes quadratic time, and a very long word is no slip of the finger.
    let near = if word.len() <= 32 { closest(word, candidates) } else { None };
    near.map(|near| format!("did you mean `{near}`?"))
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a Source, text: &'a str) -> Cursor<'a> {
        Cursor { source, tokens: tokenize(text), position: 0 }
    }

    /// The tokens from here to the end.
    pub fn rest(&self) -> &[Token<'a>] {
        &self.tokens[self.position..]
    }

    pub fn peek(&self) -> Token<'a> {
        self.tokens[self.position]
    }

    pub fn advance(&mut self) -> Token<'a> {
        let token = self.peek();
        self.position += usize::from(token.kind != Kind::End);
        token
    }

    pub fn at(&self, text: &str) -> bool {
        self.peek().text == text
    }

    pub fn at_line_end(&self) -> bool {
        matches!(self.peek().kind, Kind::Newline | Kind::End) || self.at("}")
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.at(text);
        self.position += usize::from(found);
        found
    }

    /// As [`Cursor::eat`], but `text` may be on a later line.
    pub fn eat_across_lines(&mut self, text: &str) -> bool {
        let before = self.position;
        self.skip_newlines();
        let found = self.eat(text);
        if !found {
            self.position = before;
        }
        found
    }

    pub fn skip_newlines(&mut self) {
        while self.eat("\n") {}
    }

    /// Skips the rest of a statement, with any regions that it opens.
    pub fn skip_statement(&mut self) {
        let mut depth = 0;
        while self.peek().kind != Kind::End && (depth > 0 || !self.at_line_end()) {
            match self.advance().text {
                "{" => depth += 1,
                "}" => depth -= 1,
                _ => {}
            }
        }
    }

    pub fn span(&self, token: Token) -> Span {
        self.source.span(token.line, token.column, (token.end_column() - token.column).max(1))
    }

    /// From `first` to the last token that was read, or `first` alone if that is on a later line.
    pub fn span_from(&self, first: Token) -> Span {
        let last = self.tokens[self.position.saturating_sub(1)];
        if last.line != first.line || last.column <= first.column {
            return self.span(first);
        }
        self.source.span(first.line, first.column, last.end_column() - first.column)
    }

    /// The error for a next token that isn't what is `wanted`. `keywords` may stand here.
    pub fn unexpected(&self, wanted: &str, keywords: &[&str]) -> Diagnostic {
        let token = self.peek();
        let message = format!("expected {wanted}, but found {}", token.describe());
        let error = Diagnostic::error(codes::SYNTAX, message).at(self.span(token));
        let help = match (token.kind, token.text) {
            (Kind::Word, word) => suggest(word, keywords.iter().copied()),
            (_, "#" | "/") => Some("a comment starts with `//`".to_owned()),
            (_, ";") => Some("write one operation on each line, with no `;`".to_owned()),
            (Kind::Unknown, text) if text.starts_with('"') => {
                Some("close the string on the same line".to_owned())
            }
            _ => None,
        };
        help.into_iter().fold(error, Diagnostic::with_help)
    }

    pub fn expect(&mut self, text: &str) -> Parsed {
        if self.eat(text) { Ok(()) } else { Err(self.unexpected(&format!("`{text}`"), &[text])) }
    }

    pub fn take(&mut self, kind: Kind, wanted: &str) -> Parsed<Token<'a>> {
        if self.peek().kind == kind {
            Ok(self.advance())
        } else {
            Err(self.unexpected(wanted, &[]))
        }
    }

    /// Call it before each item of a list that `close` ends: it says whether there is one. A list
    /// may have a trailing comma, and one in parentheses may span lines.
    pub fn more_items(&mut self, close: &str, is_first: bool) -> Parsed<bool> {
        let eat = if close == ")" { Cursor::eat_across_lines } else { Cursor::eat };
        let separated = is_first || eat(self, ",");
        if eat(self, close) {
            return Ok(false);
        }
        if !separated {
            return Err(self.unexpected(&format!("`,` or `{close}`"), &[]));
        }
        if close == ")" {
            self.skip_newlines();
        }
        Ok(true)
    }

    /// A size, an axis or the like, which is part of an operation and not an operand.
    pub fn count(&mut self, wanted: &str) -> Parsed<u32> {
        if self.peek().kind == Kind::Name {
            return Err(self
                .unexpected(wanted, &[])
                .with_help("write a number: this is fixed when the kernel is compiled"));
        }
        let token = self.take(Kind::Number, wanted)?;
        token.text.parse().map_err(|_| {
            Diagnostic::error(codes::BAD_LITERAL, format!("{} can't be {wanted}", token.describe()))
                .at(self.span(token))
                .with_help(format!("write a whole number from 0 to {}, in decimal", u32::MAX))
        })
    }

    /// `keyword N`, or `default` if the keyword is left out.
    pub fn count_after(&mut self, keyword: &str, wanted: &str, default: u32) -> Parsed<u32> {
        if self.eat(keyword) { self.count(wanted) } else { Ok(default) }
    }

    pub fn counts(&mut self, wanted: &str) -> Parsed<Shape> {
        self.expect("[")?;
        let mut counts = Shape::new();
        while self.more_items("]", counts.is_empty())? {
            counts.push(self.count(wanted)?);
        }
        Ok(counts)
    }

    pub fn string(&mut self, wanted: &str) -> Parsed<String> {
        let token = self.take(Kind::Quoted, wanted)?;
        unquote(token.text).ok_or_else(|| {
            Diagnostic::error(codes::SYNTAX, format!("{} has an unknown escape", token.describe()))
                .at(self.span(token))
                .with_help(r#"the escapes are `\\`, `\"` and `\u{a}`"#)
        })
    }

    pub fn dtype(&mut self) -> Parsed<DType> {
        let token = self.take(Kind::Word, "an element type")?;
        DType::from_name(token.text).ok_or_else(|| {
            let usable = |dtype: &&DType| crate::typing::check_dtype(**dtype).is_ok();
            let names: Vec<_> = DType::ALL.iter().filter(usable).map(|d| d.name()).collect();
            let help = suggest(token.text, names.iter().copied())
                .unwrap_or_else(|| format!("use one of {}", names.join(", ")));
            let message = format!("there is no element type {}", token.describe());
            Diagnostic::error(codes::UNKNOWN_ELEMENT_TYPE, message)
                .at(self.span(token))
                .with_help(help)
        })
    }

    pub fn array(&mut self) -> Parsed<Array> {
        let dtype = self.dtype()?;
        let shape = if self.at("[") { self.counts("a size")? } else { Shape::new() };
        Ok(Array { dtype, shape })
    }
}
