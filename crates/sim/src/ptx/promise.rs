//! The one kind of comment that means something: `// promise @%p3 %r5 < 100`.

use super::Position;

#[derive(Clone, Copy)]
pub struct Promise<'a> {
    pub position: Position,
    /// A predicate, and whether it is negated.
    pub guard: Option<(&'a str, bool)>,
    pub register: &'a str,
    pub limit: u64,
}

impl<'a> Promise<'a> {
    /// `comment` starts with its slashes.
    pub fn parse(comment: &'a str, position: Position) -> Option<Promise<'a>> {
        let (names, limit) = comment.strip_prefix("// promise ")?.trim_end().split_once(" < ")?;
        let (guard, register) = match names.strip_prefix('@') {
            None => (None, names),
            Some(names) => {
                let (guard, register) = names.split_once(' ')?;
                let negated = guard.strip_prefix('!');
                (Some((negated.unwrap_or(guard), negated.is_some())), register)
            }
        };
        let is_exact = limit.bytes().all(|byte| byte.is_ascii_digit())
            && register.starts_with('%')
            && guard.is_none_or(|(name, _)| name.starts_with('%'));
        let limit = limit.parse().ok().filter(|_| is_exact)?;
        Some(Promise { position, guard, register, limit })
    }
}
