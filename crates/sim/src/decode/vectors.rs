//! Registers that are declared `.v2` or `.v4`, which stand for a list in braces.

use super::output::Rows;
use super::scopes::Symbol;
use super::{Decoded, Decoder};
use crate::lanes::copy_rows;
use crate::program::Op;
use crate::ptx::{Operand, Ty};

impl<'a> Decoder<'a> {
    /// `vector.field`, as in `v.x`.
    pub(super) fn vector_element(
        &mut self,
        vector: &'a str,
        field: &str,
    ) -> Decoded<Option<Symbol<'a>>> {
        let Some(Symbol::Vector(ty, rows)) = self.lookup(vector)? else { return Ok(None) };
        let index = ["x", "y", "z", "w", "r", "g", "b", "a"].iter().position(|&it| it == field);
        let element = index.and_then(|index| rows.chunks(ty.rows()).nth(index % 4));
        Ok(element.map(|rows| Symbol::Register(ty, rows.into())))
    }

    /// How many elements the operand at `index` has.
    pub(super) fn elements_of(&mut self, index: usize) -> Decoded<usize> {
        Ok(match self.cursor.operands.get(index) {
            Some(Operand::Vector(parts)) => parts.len(),
            Some(&Operand::Name(name, 0)) => match self.lookup(name)? {
                Some(Symbol::Vector(ty, rows)) => rows.len() / ty.rows(),
                _ => 1,
            },
            _ => 1,
        })
    }

    /// Takes the next operand if it is a vector register, and gives each element's rows.
    pub(super) fn vector_register(
        &mut self,
        count: usize,
        ty: Ty,
        wider: bool,
    ) -> Decoded<Option<Vec<Rows>>> {
        let [Operand::Name(name, 0), ref rest @ ..] = *self.cursor.operands else {
            return Ok(None);
        };
        let Some(Symbol::Vector(declared, rows)) = self.lookup(name)? else { return Ok(None) };
        self.cursor.fit(name, declared, ty, wider)?;
        if rows.len() != count * declared.rows() {
            return Err(self.cursor.invalid(format!("needs {count} elements in `{name:.80}`")));
        }
        self.cursor.operands = rest;
        Ok(Some(rows.chunks(declared.rows()).map(Rows::from).collect()))
    }

    pub(super) fn move_vector(&mut self, count: usize, ty: Ty) -> Decoded {
        if count > 4 || ty == Ty::Pred {
            return Err(self.cursor.invalid("moves only 2 or 4 elements, and no predicates"));
        }
        let (results, sources) =
            (self.result_vector(count, ty)?, self.source_vector(count, ty, false)?);
        // It may permute its own registers, so all are read before any is written.
        let copies: Rows =
            sources.chunks(ty.rows()).flat_map(|it| self.compute(copy_rows(), ty, it)).collect();
        self.emit(Op::Move, &results, &copies);
        Ok(())
    }
}
