//! Promises, and calls to the driver's `vprintf` and `__assertfail`.

use super::output::Rows;
use super::scopes::Symbol;
use super::{Decoded, Decoder};
use crate::program::{Allocation, Op, Ordering, Space, Transfer};
use crate::ptx::{Claim, Operand, Promise, Ty};

fn parameter(ty: Ty) -> Transfer {
    Transfer { space: Space::Local, ty, count: 1, offset: 0, ordering: Ordering::WEAK }
}

impl<'a> Decoder<'a> {
    /// Unless its names are of a 32-bit register and a predicate, it is only a comment.
    pub(super) fn promise(&mut self, promise: &Promise<'a>) {
        (self.cursor.opcode, self.cursor.position, self.guard) =
            ("promise", promise.position, None);
        let (guard, value, op) = match promise.claim {
            Claim::Fresh { offset, bytes } => {
                return self.emit(Op::Fresh { offset, bytes }, &[], &[]);
            }
            Claim::Allocation { offset, bytes, name, is_mbarriers } => {
                let allocation = Allocation { name: name.into(), offset, bytes, is_mbarriers };
                return self.out.program.allocations.push(allocation);
            }
            Claim::Below { guard, register, limit, message, is_fault } => {
                (guard, register, Op::Promise { limit, message: message.into(), is_fault })
            }
        };
        let mut register = |name, bits| match self.lookup(name) {
            Ok(Some(Symbol::Register(ty, rows))) if ty.bits() == bits => Some(rows[0]),
            _ => None,
        };
        let Some(value) = register(value, 32) else { return };
        if let Some((name, is_negated)) = guard {
            let Some(predicate) = register(name, Ty::Pred.bits()) else { return };
            self.guard = Some((predicate, if is_negated { !0 } else { 0 }));
        }
        self.emit(op, &[], &[value]);
    }

    pub(super) fn print(
        &mut self,
        results: &'a [Operand<'a>],
        arguments: &'a [Operand<'a>],
    ) -> Decoded {
        let ([] | [_], [format, values]) = (results, arguments) else {
            return Err(self.cursor.invalid("doesn't match the declaration of `vprintf`"));
        };
        let sources = self.arguments(&[(format, Ty::B64), (values, Ty::B64)])?;
        self.cursor.opcode = "vprintf";
        let variable = results.first().and_then(|result| self.passed_variable(result).ok());
        let count = match (results, variable) {
            ([result], None) => self.place_of(result, Ty::B32, false)?,
            _ => self.out.temporary(Ty::B32),
        };
        self.emit(Op::Print, &count, &sources);
        if let Some(address) = variable {
            let [low, high] = self.out.constant64(address.into());
            self.emit(Op::Store(parameter(Ty::B32)), &[], &[low, high, count[0]]);
        }
        Ok(())
    }

    pub(super) fn assertion_failed(&mut self, arguments: &'a [Operand<'a>]) -> Decoded {
        let [message, file, line, ..] = arguments else {
            return Err(self.cursor.invalid("doesn't match the declaration of `__assertfail`"));
        };
        let sources = self.arguments(&[(message, Ty::B64), (file, Ty::B64), (line, Ty::B32)])?;
        self.cursor.opcode = "__assertfail";
        self.emit(Op::AssertionFailed, &[], &sources);
        Ok(())
    }

    /// Each is a `.param` variable, a register or a constant.
    fn arguments(&mut self, arguments: &[(&'a Operand<'a>, Ty)]) -> Decoded<Rows> {
        let mut rows = Rows::new();
        for &(argument, ty) in arguments {
            let Ok(address) = self.passed_variable(argument) else {
                rows.extend(self.value(argument, ty, false)?);
                continue;
            };
            let (address, value) = (self.out.constant64(address.into()), self.out.temporary(ty));
            self.emit(Op::Load(parameter(ty)), &value, &address);
            rows.extend(value);
        }
        Ok(rows)
    }
}
