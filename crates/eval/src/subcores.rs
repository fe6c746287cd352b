//! What only a SparseCore's vector subcores do: loads, stores and DMAs by index, and `fetch_add`.
//!
//! No diagnostic here has a main place.

use crate::barrier::BarrierId;
use crate::dma;
use crate::element::{Element, Undefined, all_bits};
use crate::gather::check_one_value_each;
use crate::grid;
use crate::hazard::Use;
use crate::history::Touch;
use crate::memory::Memory;
use crate::semaphores::Semaphores;
use crate::site::{Outcome, Site};
use crate::thread::Thread;
use crate::tile::Tile;
use crate::undefined::{ADDRESS, Cause};
use crate::view::{Home, View};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::describe;
use smalti_ir::{BinaryOp, IndexedDma, Kernel, Value};

/// One run of such an operation.
pub(crate) struct Subcore<'r, 'a, 'b> {
    pub kernel: &'r Kernel,
    pub thread: &'r Thread<'r>,
    pub site: Site,
    pub memory: &'r mut Memory<'a, 'b>,
}

impl Subcore<'_, '_, '_> {
    pub fn load(&mut self, source: Value, indices: &[Value], mask: Option<Value>) -> Outcome<Tile> {
        let picks = self.picks(source, indices, mask)?;
        let view = self.thread.view(source).pick(&picks);
        self.memory.note(self.site, &view, Use::Read);
        let mut found = self.memory.read(&view, self.site);
        if picks.contains(&None) {
            let origin =
                self.memory.origins_mut().add(self.site, Cause::Masked { root: view.root });
            let undefined = Some(Undefined::new(all_bits(self.kernel.array(source).dtype), origin));
            let skipped = found.iter_mut().zip(picks).filter(|(_, pick)| pick.is_none());
            skipped.for_each(|(element, _)| element.undefined = undefined);
        }
        Ok(found.into())
    }

    pub fn store(
        &mut self,
        [target, value]: [Value; 2],
        indices: &[Value],
        mask: Option<Value>,
        adds: bool,
    ) -> Outcome {
        let picks = self.picks(target, indices, mask)?;
        let (whole, elements) = (self.thread.view(target), self.thread.tile(value));
        let view = whole.pick(&picks);
        self.memory.note(self.site, &view, Use::Write);
        if !adds {
            self.check_one_value_each(&view, &elements)?;
            return self.memory.write(&view, &elements);
        }
        // One by one, since indices may repeat.
        picks.into_iter().zip(elements.iter()).try_for_each(|(pick, &element)| {
            self.memory
                .combine(self.site, BinaryOp::Add, &whole.pick(&[pick]), &[element])
                .map(drop)
        })
    }

    pub fn fetch_add(&mut self, [target, value, subcore]: [Value; 3]) -> Outcome<Tile> {
        let subcore = grid::among("subcore", self.thread.i32(subcore), self.kernel.grid[1])?;
        let (own, block) = (self.thread.view(target), self.site.actor.block.subcore(subcore));
        let life = self.memory.lives(block, own.root).max(1);
        let view = own.copy().at_home(Home { block, life, ..own.home });
        self.memory.note(self.site, &view, Use::Update);
        Ok(self.memory.combine(self.site, BinaryOp::Add, &view, &self.thread.tile(value))?.into())
    }

    /// It lands as it starts, as any DMA of a mesh does.
    pub fn start(&mut self, dma: &IndexedDma, semaphores: &mut Semaphores) -> Outcome {
        let (kernel, thread, site, ranges) =
            (self.kernel, self.thread, self.site, dma.range.as_slice());
        let amount = dma::bytes(kernel, thread, dma.near(), ranges)? as i64;
        if amount == 0 {
            return Ok(());
        }
        let (near, far) =
            (dma::end(kernel, thread, dma.near(), ranges, |it| it.to)?, thread.view(dma.far()));
        let mut touches = Vec::new();
        let indices = match kernel.ty(dma.indices).space() {
            None => thread.tile(dma.indices),
            Some(_) => {
                let view = dma::end(kernel, thread, dma.indices, ranges, |it| it.from)?;
                touches.push(Touch { view: view.copy(), kind: Use::Read, elements: &[] });
                self.memory.read(&view, site).into()
            }
        };
        self.memory.origins().check_defined(kernel, &indices, site.inst, ADDRESS)?;
        let (ignored, mut rows) = (dma.ignored.map(|index| thread.i32(index)), Vec::new());
        for (position, index) in (0..).zip(indices.iter().map(|it| i64::from(it.bits as i32))) {
            if Some(index) != ignored {
                self.check_index(dma.far(), 0, index)?;
                let (near, far) = (near.range(0, position, 1), far.range(0, index, 1));
                dma::check_inside(kernel, &far)?;
                let (source, target) = if dma.scatters { (near, far) } else { (far, near) };
                let elements = self.memory.read(&source, site);
                rows.push((index, source, target, elements));
            }
        }
        if dma.scatters && !dma.adds {
            rows.sort_by_key(|&(index, ..)| index);
            for pair in rows.windows(2).filter(|pair| pair[0].0 == pair[1].0) {
                let (target, count) = (&pair[0].2, pair[0].3.len());
                let twice = Vec::from_iter((0..count).chain(0..count).map(Some));
                self.check_one_value_each(
                    &target.pick(&twice),
                    &[&pair[0].3[..], &pair[1].3].concat(),
                )?;
            }
        }
        for (_, source, target, elements) in &rows {
            match dma.adds {
                true => _ = self.memory.combine(site, BinaryOp::Add, target, elements)?,
                false => self.memory.write(target, elements)?,
            }
            let kind = if dma.adds { Use::Update } else { Use::Write };
            touches.push(Touch { view: source.copy(), kind: Use::Read, elements: &[] });
            touches.push(Touch { view: target.copy(), kind, elements });
        }
        let semaphore = BarrierId::of(thread, dma.semaphore);
        semaphores.add(site, semaphore, amount);
        if let Some(history) = self.memory.history() {
            history.dma(site, touches, (semaphore, None), amount);
        }
        Ok(())
    }

    /// For each element of the indices, its row-major position in the view, unless it is masked.
    fn picks(
        &self,
        view: Value,
        indices: &[Value],
        mask: Option<Value>,
    ) -> Outcome<Vec<Option<usize>>> {
        let (tiles, mask) = (self.thread.tiles(indices), mask.map(|it| self.thread.tile(it)));
        let pick = |at: usize| {
            if mask.as_ref().is_some_and(|mask| mask[at].bits == 0) {
                return Ok(None);
            }
            let mut position = 0;
            for (axis, (tile, &size)) in tiles.iter().zip(self.kernel.ty(view).shape()).enumerate()
            {
                let origins = self.memory.origins();
                origins.check_defined(self.kernel, &tile[at..=at], self.site.inst, ADDRESS)?;
                let index = i64::from(tile[at].bits as i32);
                self.check_index(view, axis, index)?;
                position = position * size as usize + index as usize;
            }
            Ok(Some(position))
        };
        (0..tiles[0].len()).map(pick).collect()
    }

    fn check_index(&self, view: Value, axis: usize, index: i64) -> Outcome {
        let size = self.kernel.ty(view).shape()[axis];
        if (0..size.into()).contains(&index) {
            return Ok(());
        }
        let name = describe(self.kernel, view);
        let message = format!("the index {index} is outside axis {axis} of {name}, of size {size}");
        Err(Diagnostic::error(codes::EVAL_OUT_OF_BOUNDS, message)
            .with_note("a negative index doesn't count from the end")
            .with_help("clamp it, mask it, or have the DMA ignore it"))
    }

    /// It is a race, and so a fault only if order is checked.
    fn check_one_value_each(&mut self, target: &View, elements: &[Element]) -> Outcome {
        match self.memory.history() {
            Some(_) => check_one_value_each(self.kernel, target, elements),
            None => Ok(()),
        }
    }
}
