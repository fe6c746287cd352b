//! Which commit is being built, when it was made, and where it is published.
//!
//! Release builds say so in variables. Asking git would rebuild the command after every commit.

use crate::Result;
use crate::repository::Repository;
use jiff::Timestamp;
use std::env;
use std::fmt::Write;

pub fn write(code: &mut String) -> Result {
    let hash = variable("SMALTI_COMMIT", "a commit's 40 hex digits", |text| {
        let is_hash = text.len() == 40 && text.chars().all(|c| c.is_ascii_hexdigit());
        is_hash.then(|| text.to_lowercase())
    })?;
    let time = variable("SOURCE_DATE_EPOCH", "a number of seconds", |text| {
        Timestamp::from_second(text.parse().ok()?).ok()
    })?;
    // Parsing drops any password before it reaches the binary.
    let repository = variable("SMALTI_REPOSITORY", "an address or OWNER/NAME", Repository::parse)?;

    let time = time.unwrap_or_else(Timestamp::now);
    let address = repository.as_ref().map(Repository::address);
    writeln!(code, "pub const COMMIT: Option<&str> = {hash:?};")?;
    writeln!(code, "pub const TIME: &str = \"{time:.0}\";")?;
    Ok(writeln!(code, "pub const ADDRESS: Option<&str> = {address:?};")?)
}

/// An empty variable counts as unset.
fn variable<T>(name: &str, expected: &str, parse: fn(&str) -> Option<T>) -> Result<Option<T>> {
    println!("cargo::rerun-if-env-changed={name}");
    let text = env::var(name).ok().filter(|text| !text.is_empty());
    text.map(|text| parse(&text).ok_or(format!("{name} must be {expected}").into())).transpose()
}
