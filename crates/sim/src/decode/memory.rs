//! Loads, stores, atomics and address arithmetic.

use super::operands::window;
use super::output::Rows;
use super::{Decoded, Decoder};
use crate::address::{self, RANK_SHIFT};
use crate::lanes::{Reg, map1, map2};
use crate::math::combine::Combine;
use crate::program::{Op, Ordering, Scope, Space, Special, Transfer};
use crate::ptx::Ty::*;

impl Decoder<'_> {
    pub(super) fn cache_policy(&mut self, has_policy: bool) -> Decoded {
        if has_policy {
            self.source(B64)?;
        }
        Ok(())
    }

    pub(super) fn transfer_address(&mut self, transfer: &mut Transfer) -> Decoded<Rows> {
        let base = self.cursor.bracketed()?;
        let (base, offset) = self.base(base, &mut transfer.space)?;
        transfer.offset = i32::try_from(offset).unwrap_or(0);
        Ok(self.add_offset(base, offset - i64::from(transfer.offset))[..].into())
    }

    pub(super) fn load(&mut self) -> Decoded {
        let has_policy = self.cursor.cache_modifiers();
        let mut transfer = self.cursor.transfer("weak")?;
        let ty = transfer.ty;
        let registers = self.result_registers(transfer.count.into(), ty, true)?;
        let address = self.transfer_address(&mut transfer)?;
        let results: Rows = registers.iter().flat_map(|rows| &rows[..ty.rows()]).copied().collect();
        self.emit(Op::Load(transfer), &results, &address);
        registers.iter().for_each(|rows| self.extend(rows, ty));
        self.cache_policy(has_policy)
    }

    pub(super) fn store(&mut self) -> Decoded {
        let has_policy = self.cursor.cache_modifiers();
        let mut transfer = self.cursor.transfer("weak")?;
        let mut sources = self.transfer_address(&mut transfer)?;
        if matches!(transfer.space, Space::Param | Space::Const) {
            return Err(self.cursor.invalid("writes read-only memory"));
        }
        sources.extend(self.source_vector(transfer.count.into(), transfer.ty, true)?);
        self.emit(Op::Store(transfer), &[], &sources);
        self.cache_policy(has_policy)
    }

    pub(super) fn atomic(&mut self, returns: bool) -> Decoded {
        let has_policy = self.cursor.cache_modifiers();
        let mut transfer = self.cursor.transfer("relaxed")?;
        let Transfer { ty, count, space, ordering, .. } = transfer;
        let combine = self.cursor.combine(ty)?;
        if count > 1 || ty == B128 || ty.element() == BF16 {
            self.cursor.since(90)?;
        }
        if ordering.scope == Scope::Weak
            || matches!(space, Space::Local | Space::Param | Space::Const)
        {
            return Err(self.cursor.unsupported());
        }
        let results = if returns { self.result_vector(count.into(), ty)? } else { Rows::new() };
        let mut sources = self.transfer_address(&mut transfer)?;
        sources.extend(self.source_vector(count.into(), ty, false)?);
        if combine == Combine::CompareAndSwap {
            sources.extend(self.source_vector(count.into(), ty, false)?);
        }
        self.emit(Op::Atomic(transfer, combine), &results, &sources);
        self.cache_policy(has_policy)
    }

    pub(super) fn store_async(&mut self, reduces: bool) -> Decoded {
        self.cursor.since(90)?;
        self.cursor.expect(&["mbarrier::complete_tx::bytes"])?;
        let mut transfer =
            Transfer { ordering: Ordering::WEAK, ..self.cursor.transfer("relaxed")? };
        if !matches!(transfer.space, Space::Generic | Space::SharedCluster)
            || transfer.ty.bits() < 32
        {
            return Err(self.cursor.unsupported());
        }
        let combine = if reduces { Some(self.cursor.combine(transfer.ty)?) } else { None };
        if matches!(combine, Some(Combine::Exchange | Combine::CompareAndSwap)) {
            return Err(self.cursor.unsupported());
        }
        let mut sources = self.transfer_address(&mut transfer)?;
        let values = self.source_vector(transfer.count.into(), transfer.ty, false)?;
        sources.extend(self.address(transfer.space)?);
        sources.extend(values);
        self.emit(Op::StoreAsync(transfer, combine), &[], &sources);
        Ok(())
    }

    pub(super) fn store_bulk(&mut self) -> Decoded {
        self.cursor.since(100)?;
        self.cursor.modifiers.take("weak");
        let space = self.cursor.shared_space()?;
        let [low, high] = self.address(space)?;
        let size = self.cursor.next()?;
        let size = self.value(size, B32, true)?[0];
        if self.cursor.immediate()? != 0 {
            return Err(self.cursor.invalid("can only write zeros"));
        }
        self.emit(Op::ZeroShared(space), &[], &[low, high, size]);
        Ok(())
    }

    /// Caches aren't modelled, so these do nothing, and a policy is a zero.
    pub(super) fn cache_hint(&mut self, name: &str) -> Decoded {
        if self.cursor.modifiers.has("tensormap") {
            self.cursor.since(90)?;
        }
        if name == "createpolicy" {
            let (policy, zero) = (self.result(B64)?, self.out.constant64(0));
            self.emit(Op::Move, &policy, &zero);
        }
        self.timing_hint(name)
    }

    pub(super) fn address_arithmetic(&mut self, name: &str) -> Decoded {
        let to_space = name == "cvta" && self.cursor.modifiers.take("to");
        let space = self.cursor.space()?;
        let start = window(space);
        match name {
            "cvta" if space == Space::Generic => Err(self.cursor.invalid("needs a state space")),
            "cvta" => {
                let ty = self.cursor.ty(&[U64])?;
                let offset = if to_space { start.wrapping_neg() } else { start };
                self.vectorized(map1(move |address: u64| address.wrapping_add(offset)), ty, &[ty])
            }
            "isspacep" => self.is_in_space(space),
            "mapa" => {
                self.cursor.since(90)?;
                let ty = self.cursor.ty(&[U32, U64])?;
                self.scalar(ty, &[ty, U32], |[address, rank, ..]| {
                    (address & !(0xFF << RANK_SHIFT)) | rank.min(0xFF) << RANK_SHIFT
                })
            }
            _ => {
                self.cursor.since(90)?;
                let ty = self.cursor.ty(&[U32, U64])?;
                self.scalar(U32, &[ty], |[address, ..]| {
                    address::split_shared(address as u32).0 as u64
                })
            }
        }
    }

    fn is_in_space(&mut self, space: Space) -> Decoded {
        let result = self.result(Pred)?;
        let mut sources = self.source(U64)?;
        let rank: Reg = self.out.special(Special::Rank);
        sources.push(rank);
        let kernel = map2(move |address: u64, rank: u32| match space {
            Space::Generic | Space::Global => ![Space::Shared, Space::Local, Space::Const]
                .map(|it| window(it) >> 32)
                .contains(&(address >> 32)),
            Space::Shared => address >> RANK_SHIFT == window(space) >> RANK_SHIFT | u64::from(rank),
            _ => address >> 32 == window(space) >> 32,
        });
        self.emit(Op::Compute(kernel), &result, &sources);
        Ok(())
    }
}
