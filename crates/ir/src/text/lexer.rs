//! Splits the text form into tokens.

use logos::Logos;

#[derive(Logos, Clone, Copy, PartialEq, Eq, Debug)]
#[logos(skip r"[ \t\r]+")]
#[logos(skip(r"//[^\n]*", allow_greedy = true))]
pub(super) enum Kind {
    #[regex(r"[\p{Alphabetic}_][\p{Alphabetic}\p{N}_]*")]
    Word,
    #[regex(r"%[\p{Alphabetic}\p{N}_]+")]
    Name,
    /// Anything that starts like a number, so that a malformed one is reported whole.
    #[regex("-?[0-9]([0-9A-Za-z_.]|[eE][+-])*")]
    #[regex("-[A-Za-z]+")]
    Number,
    #[regex(r#""([^"\\\n]|\\[^\n])*""#)]
    Quoted,
    #[regex(r"[()\[\]{},:=@]|\+:")]
    Mark,
    #[token("\n")]
    Newline,
    Unknown,
    End,
}

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub line: u32,
    /// In characters, from 1.
    pub column: u32,
}

impl Token<'_> {
    pub fn end_column(self) -> u32 {
        self.column + self.text.chars().count() as u32
    }

    /// The token as a message shows it.
    pub fn describe(self) -> String {
        match self.kind {
            Kind::Newline => "the end of the line".to_owned(),
            Kind::End => "the end of the text".to_owned(),
            _ => {
                let escape = |c: char| match c {
                    '"' | '\'' | '\\' => c.to_string(),
                    _ => c.escape_debug().to_string(),
                };
                let shown: String = self.text.chars().take(40).map(escape).collect();
                let more = if self.text.chars().nth(40).is_some() { "…" } else { "" };
                format!("`{shown}{more}`")
            }
        }
    }
}

/// The tokens of `text`, of which the last is [`Kind::End`].
pub(super) fn tokenize(text: &str) -> Vec<Token<'_>> {
    let body = text.strip_prefix('\u{feff}').unwrap_or(text);
    let (mut line, mut column, mut done) = (1, 1 + u32::from(body.len() < text.len()), 0);
    let mut tokens: Vec<Token> = Vec::new();
    for (kind, range) in Kind::lexer(body).spanned() {
        let kind = kind.unwrap_or(Kind::Unknown);
        // The end of a line is shown right after its last token, not after its comment.
        if kind != Kind::Newline {
            column += body[done..range.start].chars().count() as u32;
        }
        done = range.end;
        let token = Token { kind, text: &body[range], line, column };
        (line, column) = match kind {
            Kind::Newline => (line + 1, 1),
            _ => (line, token.end_column()),
        };
        tokens.push(token);
    }
    let last = tokens.iter().rfind(|token| token.kind != Kind::Newline);
    let (line, column) = last.map_or((1, 1), |last| (last.line, last.end_column()));
    tokens.push(Token { kind: Kind::End, text: "", line, column });
    tokens
}

/// A string as the lexer reads it.
pub(super) fn quote(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        c if c.is_control() => c.escape_unicode().to_string(),
        c => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// What a [`Kind::Quoted`] token holds, unless it has an unknown escape.
pub(super) fn unquote(token: &str) -> Option<String> {
    let (mut text, mut rest) = (String::new(), &token[1..token.len() - 1]);
    while let Some((plain, escaped)) = rest.split_once('\\') {
        text.push_str(plain);
        if escaped.starts_with(['"', '\\']) {
            text.push_str(&escaped[..1]);
            rest = &escaped[1..];
        } else {
            let (digits, after) = escaped.strip_prefix("u{")?.split_once('}')?;
            text.push(char::from_u32(u32::from_str_radix(digits, 16).ok()?)?);
            rest = after;
        }
    }
    Some(text + rest)
}
