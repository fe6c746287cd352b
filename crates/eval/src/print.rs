//! `print`, and the text that the kernel has printed so far.

use crate::show::{show, show_fixed};
use crate::site::Outcome;
use crate::thread::Thread;
use crate::tile::{coordinates, element};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::format::{Piece, pieces};
use smalti_ir::{Kernel, Value};

/// How many printed lines a fault shows.
const LAST_LINES: usize = 20;

pub(crate) struct Printer {
    printed: String,
    max_bytes: u64,
}

impl Printer {
    pub fn new(max_bytes: u64) -> Printer {
        Printer { printed: String::new(), max_bytes }
    }

    pub fn into_text(self) -> String {
        self.printed
    }

    pub fn print(
        &mut self,
        kernel: &Kernel,
        thread: &Thread,
        format: &str,
        values: &[Value],
    ) -> Outcome {
        let tiles = thread.tiles(values);
        let mut shapes = values.iter().map(|&value| kernel.ty(value).shape());
        let shape = shapes.find(|shape| !shape.is_empty()).unwrap_or(&[]);
        let pieces = pieces(format, shape.len());
        for at in 0..shape.iter().product::<u32>() as usize {
            for &piece in &pieces {
                match piece {
                    Piece::Text(text) => self.printed += text,
                    Piece::Position => self.printed += &format!("{:?}", coordinates(shape, at)),
                    Piece::Value { index, is_fixed } => {
                        let show = if is_fixed { show_fixed } else { show };
                        let dtype = kernel.array(values[index]).dtype;
                        self.printed += &show(dtype, element(&tiles[index], at).bits);
                    }
                }
            }
            self.printed.push('\n');
        }
        let limit = self.max_bytes;
        if self.printed.len() as u64 <= limit {
            return Ok(());
        }
        Err(Diagnostic::error(
            codes::EVAL_LIMIT,
            format!("the kernel prints more than {limit} bytes"),
        )
        .with_help("print from one block, or a slice of the tile"))
    }

    pub fn with_last_lines(&self, fault: Diagnostic) -> Diagnostic {
        let mut lines: Vec<_> = self.printed.lines().rev().take(LAST_LINES).collect();
        if lines.is_empty() {
            return fault;
        }
        lines.reverse();
        fault.with_note(format!("the last that the kernel printed:\n{}", lines.join("\n")))
    }
}
