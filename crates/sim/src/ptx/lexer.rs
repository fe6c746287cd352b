//! Splits PTX into tokens, and collects the promises in its comments.

use super::{Position, Promise};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Token<'a> {
    /// A name, or an opcode with its modifiers.
    Word(&'a str),
    /// Without its dot.
    Directive(&'a str),
    Number(&'a str),
    /// Without its quotes, and with its escapes as written.
    Text(&'a str),
    Symbol(char),
    End,
}

#[derive(Clone)]
pub struct Lexer<'a> {
    text: &'a str,
    at: usize,
    line: u32,
    line_start: usize,
    /// Those between the last two tokens.
    pub promises: Vec<Promise<'a>>,
    /// Whether it is between the comments that LLVM puts around inline assembly.
    is_in_asm: bool,
}

fn is_name_part(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Lexer<'a> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        Lexer { text, at: 0, line: 1, line_start: 0, promises: Vec::new(), is_in_asm: false }
    }

    pub fn next(&mut self) -> (Token<'a>, Position) {
        self.promises.clear();
        self.skip_blanks();
        let start = self.at;
        let token = match self.text[start..].chars().next() {
            None => Token::End,
            Some('"') => self.text_literal(),
            Some('0'..='9') => Token::Number(self.number()),
            Some('.') if is_name_part(self.peek(1)) => {
                self.at += 1;
                Token::Directive(self.word(false))
            }
            Some('a'..='z' | 'A'..='Z' | '_' | '$' | '%') => Token::Word(self.word(true)),
            Some(other) => {
                self.at += other.len_utf8();
                Token::Symbol(other)
            }
        };
        (token, self.since(start))
    }

    fn since(&self, start: usize) -> Position {
        let column = (start - self.line_start + 1) as u32;
        Position { line: self.line, column, length: (self.at - start) as u32 }
    }

    fn peek(&self, ahead: usize) -> u8 {
        self.text.as_bytes().get(self.at + ahead).copied().unwrap_or(0)
    }

    fn advance(&mut self) {
        if self.peek(0) == b'\n' {
            self.line += 1;
            self.line_start = self.at + 1;
        }
        self.at += 1;
    }

    fn skip_blanks(&mut self) {
        let end = self.text.len();
        while self.at < end {
            match (self.peek(0), self.peek(1)) {
                // A module image in memory ends with a zero byte.
                (b' ' | b'\t' | b'\r' | b'\n' | 0, _) => self.advance(),
                (b'/', b'/') => self.comment(),
                // LLVM counts the assembly's own lines on from its statement's, as if the source had them.
                (b'.', b'l') if self.is_in_asm && self.text[self.at..].starts_with(".loc\t") => {
                    self.skip_line()
                }
                (b'/', b'*') => {
                    let close = self.text[self.at + 2..].find("*/");
                    let stop = close.map_or(end, |close| self.at + close + 4);
                    while self.at < stop {
                        self.advance();
                    }
                }
                _ => return,
            }
        }
    }

    fn skip_line(&mut self) {
        self.at += self.text[self.at..].find('\n').unwrap_or(self.text.len() - self.at);
    }

    fn comment(&mut self) {
        let start = self.at;
        self.skip_line();
        match self.text[start..self.at].trim_end() {
            "// begin inline asm" => self.is_in_asm = true,
            "// end inline asm" => self.is_in_asm = false,
            _ => {}
        }
        if self.text[self.line_start..start].trim_start().is_empty() {
            self.promises.extend(Promise::parse(&self.text[start..self.at], self.since(start)));
        }
    }

    fn word(&mut self, with_dots: bool) -> &'a str {
        let start = self.at;
        self.at += 1;
        loop {
            self.at += match (self.peek(0), self.peek(1)) {
                (b':', b':') => 2,
                (b'.', _) if with_dots => 1,
                (byte, _) if is_name_part(byte) => 1,
                _ => return &self.text[start..self.at],
            };
        }
    }

    fn number(&mut self) -> &'a str {
        let start = self.at;
        let is_decimal = !matches!(self.peek(1) | 0x20, b'x' | b'f' | b'd' | b'b');
        while self.peek(0).is_ascii_alphanumeric() || self.peek(0) == b'.' {
            let has_sign = self.peek(0) | 0x20 == b'e' && matches!(self.peek(1), b'+' | b'-');
            self.at += if is_decimal && has_sign { 2 } else { 1 };
        }
        &self.text[start..self.at]
    }

    fn text_literal(&mut self) -> Token<'a> {
        let rest = &self.text[self.at + 1..];
        let mut escaped = false;
        for (index, character) in rest.char_indices().take_while(|&(_, c)| c != '\n') {
            if character == '"' && !escaped {
                self.at += index + 2;
                return Token::Text(&rest[..index]);
            }
            escaped = character == '\\' && !escaped;
        }
        self.at += 1;
        Token::Symbol('"')
    }
}
