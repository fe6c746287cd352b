//! The text of a `print`.

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Piece<'a> {
    Text(&'a str),
    /// The value with this index. `is_fixed` says that a float is as C's `%f` prints it.
    Value {
        index: usize,
        is_fixed: bool,
    },
    Position,
}

/// What each line is made of, when the values have this many axes.
pub fn pieces(mut text: &str, rank: usize) -> Vec<Piece<'_>> {
    let (mut pieces, mut index) = (Vec::new(), 0);
    if rank > 0 && !text.contains("{@}") {
        pieces.extend([Piece::Position, Piece::Text(" ")]);
    }
    let first_blank = |text: &str| {
        ["{}", "{f}", "{@}"].into_iter().filter_map(|blank| Some((text.find(blank)?, blank))).min()
    };
    while let Some((at, blank)) = first_blank(text) {
        pieces.push(Piece::Text(&text[..at]));
        if blank == "{@}" {
            pieces.push(Piece::Position);
        } else {
            pieces.push(Piece::Value { index, is_fixed: blank == "{f}" });
            index += 1;
        }
        text = &text[at + blank.len()..];
    }
    pieces.push(Piece::Text(text));
    pieces
}
