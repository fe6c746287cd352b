//! The comments that mean something. docs/simulator.md has their forms.

use super::Position;

#[derive(Clone, Copy)]
pub struct Promise<'a> {
    pub position: Position,
    pub claim: Claim<'a>,
}

#[derive(Clone, Copy)]
pub enum Claim<'a> {
    /// `// promise @%p3 %r5 < 100: text`, or with `undefined unless` in place of `promise`.
    Below {
        /// A predicate, and whether it is negated.
        guard: Option<(&'a str, bool)>,
        register: &'a str,
        limit: u64,
        message: &'a str,
        is_fault: bool,
    },
    /// `// fresh 512 bytes at 1024`, in dynamic shared memory.
    Fresh { offset: u32, bytes: u32 },
    /// `// array 512 bytes at 1024: name`, or `mbarriers` in place of `array`. The name is optional.
    Allocation { offset: u32, bytes: u32, name: &'a str, is_mbarriers: bool },
}

impl<'a> Promise<'a> {
    /// `comment` starts with its slashes.
    pub fn parse(comment: &'a str, position: Position) -> Option<Promise<'a>> {
        let comment = comment.strip_prefix("// ")?.trim_end();
        let claim = match comment.split_once(' ')? {
            ("promise", rest) => below(rest, true)?,
            ("undefined", rest) => below(rest.strip_prefix("unless ")?, false)?,
            ("fresh", rest) => {
                let (bytes, offset) = rest.split_once(" bytes at ")?;
                Claim::Fresh { offset: decimal(offset)?, bytes: decimal(bytes)? }
            }
            (kind @ ("array" | "mbarriers"), rest) => {
                let (place, name) = rest.split_once(": ").unwrap_or((rest, ""));
                let (bytes, offset) = place.split_once(" bytes at ")?;
                let (offset, bytes) = (decimal(offset)?, decimal(bytes)?);
                Claim::Allocation { offset, bytes, name, is_mbarriers: kind == "mbarriers" }
            }
            _ => return None,
        };
        Some(Promise { position, claim })
    }
}

fn below(text: &str, is_fault: bool) -> Option<Claim<'_>> {
    let (test, message) = text.split_once(": ").unwrap_or((text, ""));
    let (names, limit) = test.split_once(" < ")?;
    let (guard, register) = match names.strip_prefix('@') {
        None => (None, names),
        Some(names) => {
            let (guard, register) = names.split_once(' ')?;
            let negated = guard.strip_prefix('!');
            (Some((negated.unwrap_or(guard), negated.is_some())), register)
        }
    };
    let are_registers =
        register.starts_with('%') && guard.is_none_or(|(name, _)| name.starts_with('%'));
    let limit = decimal(limit).filter(|_| are_registers)?;
    Some(Claim::Below { guard, register, limit, message, is_fault })
}

fn decimal<T: std::str::FromStr>(digits: &str) -> Option<T> {
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}
