//! What `wmma.load` and `wmma.store` ask of their address and stride. Their lanes' accesses are
//! decoded into ordinary ones.

use crate::machine::parts::findings::Findings;
use crate::machine::parts::warps::Warps;
use crate::machine::step::{At, Ran};
use crate::program::WmmaRows;
use crate::words::Place;
use smalti_diag::codes;

unit! {
    WmmaChecks {
        warps: Warps<'s>,
        findings: Findings<'s>,
    }
}

impl<'s> WmmaChecks<'_, 's> {
    pub fn check_wmma(&mut self, at: At, rows: WmmaRows) -> Ran {
        let (address, stride) = (self.warps.uniform_wide(at, 0)?, self.warps.uniform(at, 2)?);
        let name = || self.cx.setup.mnemonic(at.pc);
        let align = match self.cx.resolve(at, rows.space, address, 1, 1)?.0 {
            Place::Array(_) => u32::from(rows.align),
            Place::Shared(rank) if rank == at.block => u32::from(rows.shared_align),
            _ => {
                return Err(self.cx.fault(
                    codes::ACCESS_OUT_OF_BOUNDS,
                    at,
                    format!("`{}` is given an address outside the memory that it can use", name()),
                    "keep the matrix in global memory or in the block's shared memory",
                ));
            }
        };
        self.cx.resolve(at, rows.space, address, 1, align)?;
        let unit = 8 * align / u32::from(rows.bits);
        if !stride.is_multiple_of(unit) {
            let message = format!(
                "`{}` needs a stride that is a multiple of {unit} elements, and is given {stride}",
                name()
            );
            let help = "pad each row or column to a multiple of 16 bytes";
            return Err(self.cx.fault(codes::MISALIGNED_ACCESS, at, message, help));
        }
        if stride < rows.length.into() {
            let message = format!(
                "`{}` has a stride of {stride}, so its rows or columns of {} elements overlap",
                name(),
                rows.length
            );
            let help = "give the distance between rows or columns, in elements";
            if rows.stores {
                return Err(self.cx.fault(codes::INVALID_OPERAND_VALUE, at, message, help));
            }
            // Kernels load with a stride of zero to repeat a row.
            self.findings.warn(codes::INVALID_OPERAND_VALUE, self.cx.who(at), message, help);
        }
        Ok(())
    }
}
