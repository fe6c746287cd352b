//! The `smalti` binary. The command itself is this crate's library.

use std::process::ExitCode;

fn main() -> ExitCode {
    smalti_cli::run(&std::env::args_os().collect::<Vec<_>>()).into()
}
