//! Regions that warps or lanes run on their own, and inline PTX.

use super::{Selector, class_of};
use crate::lane::{Alu, Opcode, Operand, Ty};
use smalti_ir::{Argument, Form, Inst, Level, Region, Type, Value};
use smalti_layout::LANES;

impl Selector<'_> {
    pub(super) fn warp_map(&mut self, inst: Inst, body: Region, auto_barriers: bool) {
        if auto_barriers {
            self.meet(inst);
        }
        let warp = self.code.alu(Alu::And, Ty::B32, &[self.lanes.warp, 3.into()]);
        self.values[self.kernel.region_params(body)[0]] = vec![warp];
        let leader = std::mem::replace(&mut self.lanes.leader, self.lanes.elected);
        self.level = Level::Warp;
        self.region(body);
        (self.level, self.lanes.leader) = (Level::Thread, leader);
        self.code.locate(self.kernel.span_of(inst));
        if auto_barriers { self.meet(inst) } else { self.code.emit(Opcode::WarpSync, &[], &[]) }
    }

    /// A tile's registers only change their order on the way in and out.
    pub(super) fn custom(&mut self, inst: Inst, arguments: &[Argument], body: Region) {
        let kernel = self.kernel;
        for (argument, &param) in arguments.iter().zip(kernel.region_params(body)) {
            if matches!(argument.form, Form::Registers(_)) {
                self.values[param] = self.reordered(argument.value, param);
            }
        }
        let outer = std::mem::replace(&mut self.level, Level::Lane);
        self.region(body);
        self.level = outer;
        for (&result, &value) in kernel.results(inst).iter().zip(kernel.yields(body)) {
            self.values[result] = self.reordered(value, result);
        }
    }

    /// The elements of `from`, in the registers that have the same turn in the layout of `to`.
    fn reordered(&mut self, from: Value, to: Value) -> Vec<Operand> {
        let [sources, targets] =
            [from, to].map(|value| self.plan.registers.of(value).registers_in_order());
        let elements = self.elements(from);
        let mut reordered = vec![elements[0]; targets.len()];
        sources
            .into_iter()
            .zip(targets)
            .for_each(|(source, target)| reordered[target as usize] = elements[source as usize]);
        reordered
    }

    pub(super) fn lane_index(&mut self) -> Operand {
        self.code.alu(Alu::And, Ty::B32, &[self.lanes.id, (LANES - 1).into()])
    }

    pub(super) fn inline_ptx(
        &mut self,
        inst: Inst,
        template: &str,
        operands: &[Value],
        version: Option<(u32, u32)>,
    ) {
        let kernel = self.kernel;
        let register = |&value: &Value| match kernel.ty(value) {
            Type::Tile(array) => {
                let element = self.scalar(value);
                self.code.in_reg(class_of(array.dtype), element).into()
            }
            Type::Barrier(_) => self.barrier_address(value),
            _ => self.first_address(value),
        };
        let operands: Vec<Operand> = operands.iter().map(register).collect();
        let results: Vec<_> = kernel
            .results(inst)
            .iter()
            .map(|&it| self.code.new_reg(class_of(kernel.array(it).dtype)))
            .collect();
        self.code.inline(template, version, &results, &operands);
        for (&result, register) in kernel.results(inst).iter().zip(results) {
            let dtype = kernel.array(result).dtype;
            let is_in_word = register.class == crate::lane::Class::B32;
            self.values[result] = vec![if is_in_word {
                self.extend(dtype, register.into())
            } else {
                register.into()
            }];
        }
    }
}
